package mirrored

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/storage/drives"
	"github.com/keelson-os/keelson/storage/mirror"
)

// A view is the running mirror at one moment.
type view struct {
	whole, partial []mirror.Member
	// rebuilding says that the kernel is filling the partial half, and percent how far it has got.
	rebuilding bool
	percent    int
	// holdsFailed says that the kernel has yet to let go of a half that has failed.
	holdsFailed bool
}

func (m *Mirror) look() view {
	var v view
	v.percent, v.rebuilding = m.array.Rebuild() // first, so that a rebuild which just ends is not taken for stopped
	for _, member := range m.array.Members() {
		switch {
		case member.Whole:
			v.whole = append(v.whole, member)
		case !member.Failed:
			v.partial = append(v.partial, member)
		}
	}
	v.rebuilding = v.rebuilding && len(v.partial) > 0
	return v
}

func nameOf(member mirror.Member) string {
	if member.Path == "" {
		return "a disk that is gone"
	}
	return filepath.Base(member.Path)
}

func namesOf(members []mirror.Member) string {
	var names []string
	for _, member := range members {
		names = append(names, nameOf(member))
	}
	return strings.Join(names, " and ")
}

// summary stays the same throughout a rebuild.
func (v view) summary() string {
	switch {
	case len(v.whole) > 1:
		return "both halves are in use: " + namesOf(v.whole)
	case v.rebuilding:
		return "rebuilding on " + namesOf(v.partial)
	case len(v.partial) > 0:
		return fmt.Sprintf("degraded: only %s is in use, and the rebuild on %s has stopped",
			namesOf(v.whole), namesOf(v.partial))
	}
	return "degraded: only " + namesOf(v.whole) + " is in use"
}

func (v view) warning() error {
	switch {
	case len(v.whole) > 1:
		return nil
	case v.rebuilding:
		return reason.MirrorRebuilding.New(fmt.Sprintf("the system disk's mirror is %s: %d%%", v.summary(), v.percent))
	}
	return reason.MirrorDegraded.New("the system disk's mirror is " + v.summary())
}

// Missing is the state of a half that the machine does not have.
const Missing mirror.State = "missing"

// A Half is one row of the list of a mirror's disks. Its drive is zero if it is missing.
type Half struct {
	Drive  drives.Drive
	State  mirror.State
	Detail string
}

// Halves reads the disks, and returns the mirror's, with any that it no longer uses.
func (m *Mirror) Halves() []Half {
	found := mirror.Find(m.id)
	var all []Half
	if m.Refusal != nil {
		for _, v := range mirror.Judge(found, mirror.LoadWitness()) {
			all = append(all, m.describe(v.Path, v.State))
		}
	} else {
		all = m.describeRunning(m.look(), found)
	}
	for len(all) < 2 {
		all = append(all, Half{State: Missing, Detail: "has failed, or is not in the machine"})
	}
	return all
}

func (m *Mirror) describeRunning(v view, found []mirror.Half) (all []Half) {
	for _, member := range v.whole {
		if member.Path != "" {
			all = append(all, m.describe(member.Path, mirror.Current))
		}
	}
	for _, member := range v.partial {
		h := m.describe(member.Path, mirror.Incomplete)
		if v.rebuilding {
			h.State, h.Detail = mirror.Rebuilding, fmt.Sprintf("is %d%% rebuilt", v.percent)
		}
		all = append(all, h)
	}
	for _, h := range found {
		if !slices.ContainsFunc(all, func(listed Half) bool { return listed.Drive.Path() == h.Path }) {
			all = append(all, m.describe(h.Path, h.Unused()))
		}
	}
	return all
}

func (m *Mirror) describe(path string, state mirror.State) Half {
	drive := drives.Describe(filepath.Join(m.array.Sys, "block", filepath.Base(path)))
	return Half{Drive: drive, State: state, Detail: state.Explain()}
}
