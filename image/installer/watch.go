package installer

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/storage/drives"
)

const (
	lookEvery = time.Second
	// settleFor covers USB, where a device appears a moment after its controller is ready.
	settleFor = 5 * time.Second
	// wipeDelay is for a disk that turns up after its controller has reported the end of its scan.
	wipeDelay = time.Minute
)

// Hardware is what the kernel knows at one moment.
type Hardware struct {
	// Devices are the aliases of all devices. A new one may lead to a driver, and that to disks.
	Devices []string
	// Busy names what is still looking for disks.
	Busy  []string
	Disks []drives.Drive
}

// A Watch tells when all of a machine's disks are there.
type Watch struct {
	// Look loads the drivers that are wanted, which lasts as long as their first scan, and then looks.
	Look func() Hardware
	Say  func(string)

	seen Hardware
}

// changed looks again, and reports whether anything differs from the last look.
func (w *Watch) changed() bool {
	before := w.seen
	w.seen = w.Look()
	sameBusy := slices.Equal(before.Busy, w.seen.Busy)
	if !sameBusy && len(w.seen.Busy) > 0 {
		w.Say("waiting for " + strings.Join(w.seen.Busy, ", "))
	}
	return !sameBusy || !slices.Equal(before.Devices, w.seen.Devices) || !slices.Equal(before.Disks, w.seen.Disks)
}

// quietFor reports whether nothing changes for that long. It counts pauses, and not the time that a look takes.
func (w *Watch) quietFor(d time.Duration) bool {
	for range d / lookEvery {
		time.Sleep(lookEvery)
		if w.changed() {
			return false
		}
	}
	return true
}

// Settle returns the disks once every controller has finished, however long that takes.
func (w *Watch) Settle() []drives.Drive {
	for {
		if w.quietFor(settleFor) && len(w.seen.Busy) == 0 {
			return w.seen.Disks
		}
	}
}

// AwaitChange returns once the disks are not those that [Watch.Settle] last returned.
func (w *Watch) AwaitChange() {
	before := w.seen.Disks
	for slices.Equal(before, w.seen.Disks) {
		w.quietFor(lookEvery)
	}
}

// Confirm reports whether the choice of a disk still stands. Where that destroys data on a disk which the plan
// does not name, but only describes, it says so first, and gives any further disk time to appear.
func (w *Watch) Confirm(p Plan, all []Survey, chosen ...drives.Drive) bool {
	warned := false
	for _, d := range chosen {
		if s := surveyOf(all, d); !s.empty() && !p.forHalf(s).namesDisk() {
			w.Say(fmt.Sprintf("all data on %s will be destroyed in %.0f seconds, unless another disk appears; "+
				"turn the machine off to keep it", d, wipeDelay.Seconds()))
			warned = true
		}
	}
	if !warned {
		return !w.changed()
	}
	return w.quietFor(wipeDelay)
}
