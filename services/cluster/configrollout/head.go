package configrollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// maxOldRevisions is how many revisions the history holds beside the one in force.
const maxOldRevisions = 20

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
	// Missed counts the nodes that were not connected during the rollout. They take the revision when they return.
	Missed int `json:"missed,omitempty"`
}

// A Head says which revision each node is to have.
type Head struct {
	// Base is the revision in force. Target is the one that is being rolled out or undone, or 0.
	Base   int64 `json:"base"`
	Target int64 `json:"target,omitempty"`
	// Waves are the nodes that are to have Target, in the order in which they got it.
	Waves [][]string `json:"waves,omitempty"`
	// Returning is the wave that is going back to Base.
	Returning []string `json:"returning,omitempty"`
	// History ends with the newest revision.
	History []Revision `json:"history"`

	// version is etcd's revision of the key.
	version int64
}

func (h Head) revisionFor(node string) int64 {
	for _, wave := range h.Waves {
		if slices.Contains(wave, node) {
			return h.Target
		}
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

// previous returns the last revision that was in force before the base, or 0.
func (h Head) previous() int64 {
	for _, r := range slices.Backward(h.History) {
		if r.State == Applied && r.Number < h.Base {
			return r.Number
		}
	}
	return 0
}

// A participant is a member, as the planning of waves sees it.
type participant struct {
	name       string
	controller bool
	connected  bool
	// disturbed says that the change restarts some of its services.
	disturbed bool
	// obstacle says why it cannot take the restart lock, if the change needs that.
	obstacle error
	report   nodeconfig.Report
}

// next returns the head after one more step of a rollout, and whether a step can be taken. overdue says that the busy
// nodes have had their time.
func (h Head) next(nodes []participant, overdue bool) (Head, bool) {
	var busy []participant
	for _, p := range nodes {
		if slices.Contains(h.Busy(), p.name) {
			busy = append(busy, p)
		}
	}
	h.History = slices.Clone(h.History)
	if h.newest().State == Undoing {
		return h.nextUndoing(busy, overdue)
	}
	waiting, failure := h.judgeWave(busy, overdue)
	if failure != "" {
		h.newest().State, h.newest().Cause = Undoing, failure
		return h, true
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

// judgeWave reports whether a node of the wave is still at work, or else why the rollout has failed.
func (h Head) judgeWave(wave []participant, overdue bool) (waiting bool, failure string) {
	for _, p := range wave {
		switch {
		case p.report.Undone == h.Target:
			return false, fmt.Sprintf("%s undid it: %.1000s", p.name, p.report.Cause)
		case p.report.Revision == h.Target:
		case !p.disturbed && !p.connected: // The change cannot be why it has gone.
		case overdue && p.obstacle != nil:
			return false, fmt.Sprintf("%s could not take it in time: %v", p.name, p.obstacle)
		case overdue:
			return false, p.name + " did not report in time"
		default:
			waiting = true
		}
	}
	return waiting, ""
}

// nextWave takes the disturbed controllers one at a time, then the disturbed workers in waves that double, and then all
// other nodes at once. It leaves out those that are not connected. Controllers that the quorum cannot spare go after
// the others, since the change may mend the one that is down.
func (h Head) nextWave(nodes []participant) []string {
	var controllers, needed, workers, undisturbed []string
	workersDone := 0
	for _, p := range nodes {
		switch {
		case h.revisionFor(p.name) == h.Target:
			if !p.controller {
				workersDone++
			}
		case !p.connected:
		case !p.disturbed:
			undisturbed = append(undisturbed, p.name)
		case reason.Of(p.obstacle) == reason.QuorumAtRisk:
			needed = append(needed, p.name)
		case p.controller:
			controllers = append(controllers, p.name)
		default:
			workers = append(workers, p.name)
		}
	}
	controllers = append(controllers, needed...)
	switch {
	case len(controllers) > 0:
		return controllers[:1]
	case len(workers) > 0:
		return workers[:min(max(workersDone, 1), len(workers))]
	default:
		return undisturbed
	}
}

// nextUndoing sends the last wave back to the base, once the wave before has returned. It goes on past a node that
// fails to return, since there is nothing older for that node to go to.
func (h Head) nextUndoing(returning []participant, overdue bool) (Head, bool) {
	if !overdue && slices.ContainsFunc(returning, h.stillReturning) {
		return h, false
	}
	if last := len(h.Waves) - 1; last >= 0 {
		h.Waves, h.Returning = h.Waves[:last], h.Waves[last]
		return h, true
	}
	h.newest().State = Undone
	return Head{Base: h.Base, History: h.History, version: h.version}, true
}

func (h Head) stillReturning(p participant) bool {
	undidOne := p.report.Undone == h.Target || p.report.Undone == h.Base
	backAtBase := p.report.Revision == h.Base && p.report.Settled
	return p.connected && !undidOne && !backAtBase
}
