package configrollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// kept is how many revisions the history holds, beside the one in force.
const kept = 20

// The states of a revision.
const (
	RollingOut = "rolling-out"
	Undoing    = "undoing"
	Applied    = "applied"
	Undone     = "undone"
)

// A Revision is one entry of the history.
type Revision struct {
	Number int64     `json:"number"`
	Time   time.Time `json:"time"`
	State  string    `json:"state"`
	// Cause is why it was undone.
	Cause string `json:"cause,omitempty"`
	// Missed counts the nodes that were out of touch, and take it when they return.
	Missed int `json:"missed,omitempty"`
}

// A Head is the state of the cluster's configuration.
type Head struct {
	// Base is the revision in force. Target is the one that is being rolled out or undone, or 0.
	Base   int64 `json:"base"`
	Target int64 `json:"target,omitempty"`
	// Waves are the nodes that are to have Target, in the order in which they got it.
	Waves [][]string `json:"waves,omitempty"`
	// Returning is the wave that is going back to Base.
	Returning []string `json:"returning,omitempty"`
	// History ends with the newest.
	History []Revision `json:"history"`

	// version is etcd's revision of the key.
	version int64
}

func (h Head) revisionFor(node string) int64 {
	if slices.ContainsFunc(h.Waves, func(wave []string) bool { return slices.Contains(wave, node) }) {
		return h.Target
	}
	return h.Base
}

// Busy returns the nodes that the rollout waits for.
func (h Head) Busy() []string {
	if h.Target == 0 || h.newest().State == Undoing || len(h.Waves) == 0 {
		return h.Returning
	}
	return h.Waves[len(h.Waves)-1]
}

func (h Head) newest() *Revision { return &h.History[len(h.History)-1] }

// A participant is a member, as the planning of waves sees it.
type participant struct {
	name                           string
	controller, inTouch, disturbed bool
	report                         nodeconfig.Report
}

// next returns the head after one more step of a rollout, if one can be taken. overdue says that the busy nodes have had their time.
func (h Head) next(nodes []participant, overdue bool) (Head, bool) {
	busy := slices.DeleteFunc(
		slices.Clone(nodes),
		func(p participant) bool { return !slices.Contains(h.Busy(), p.name) },
	)
	h.History = slices.Clone(h.History)
	if h.newest().State == Undoing {
		return h.retreat(busy, overdue)
	}
	waiting := false
	for _, p := range busy {
		cause := ""
		switch {
		case p.report.Undone == h.Target:
			cause = fmt.Sprintf("%s undid it: %.1000s", p.name, p.report.Cause)
		case p.report.Revision == h.Target, !p.disturbed && !p.inTouch:
			continue
		case overdue:
			cause = p.name + " did not report in time"
		}
		if waiting = true; cause != "" {
			h.newest().State, h.newest().Cause = Undoing, cause
			return h, true
		}
	}
	if waiting {
		return h, false
	}
	if wave := h.nextWave(nodes); len(wave) > 0 {
		h.Waves = append(slices.Clone(h.Waves), wave)
		return h, true
	}
	for _, p := range nodes {
		if p.report.Revision != h.Target {
			h.newest().Missed++
		}
	}
	h.newest().State = Applied
	return Head{Base: h.Target, History: h.History, version: h.version}, true
}

// nextWave takes disturbed controllers one at a time, then disturbed workers in waves that double, then all others at once.
func (h Head) nextWave(nodes []participant) []string {
	var controllers, workers, others []string
	done := 0
	for _, p := range nodes {
		switch {
		case h.revisionFor(p.name) == h.Target:
			if !p.controller {
				done++
			}
		case !p.inTouch:
		case !p.disturbed:
			others = append(others, p.name)
		case p.controller:
			controllers = append(controllers, p.name)
		default:
			workers = append(workers, p.name)
		}
	}
	switch {
	case len(controllers) > 0:
		return controllers[:1]
	case len(workers) > 0:
		return workers[:min(max(done, 1), len(workers))]
	default:
		return others
	}
}

// retreat goes on past a node that does not come back, since there is nothing older to go to.
func (h Head) retreat(busy []participant, overdue bool) (Head, bool) {
	if !overdue && slices.ContainsFunc(busy, func(p participant) bool {
		return p.inTouch && p.report.Undone != h.Target && p.report.Undone != h.Base &&
			(p.report.Revision != h.Base || !p.report.Settled)
	}) {
		return h, false
	}
	if last := len(h.Waves) - 1; last >= 0 {
		h.Waves, h.Returning = h.Waves[:last], h.Waves[last]
		return h, true
	}
	h.newest().State = Undone
	return Head{Base: h.Base, History: h.History, version: h.version}, true
}
