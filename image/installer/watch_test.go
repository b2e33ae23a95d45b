package installer_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
)

var quick, slow = drives.Drive{Name: "quick", Serial: "QUICK", Size: size}, drives.Drive{Name: "slow", Size: size}

// lateDisk returns a watch on a machine whose second disk appears after a while.
func lateDisk(after time.Duration, busy ...string) *installer.Watch {
	began := time.Now()
	return &installer.Watch{Say: func(string) {}, Look: func() installer.Hardware {
		if time.Since(began) < after {
			return installer.Hardware{Busy: busy, Disks: []drives.Drive{quick}}
		}
		return installer.Hardware{Disks: []drives.Drive{quick, slow}}
	}}
}

func TestTheChoiceWaitsForAControllerHoweverSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if disks := lateDisk(time.Hour, "nvme nvme1").Settle(); len(disks) != 2 {
			t.Errorf("the choice is among %v", disks)
		}
	})
}

func TestTheTimeThatADriverTakesToLoadIsNotQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		looks := 0
		w := &installer.Watch{Look: func() installer.Hardware {
			looks++
			switch looks {
			case 1:
			case 2: // the controller's driver; that of its disks is loaded at the next look
				time.Sleep(time.Minute)
			default:
				return installer.Hardware{Disks: []drives.Drive{quick, slow}}
			}
			return installer.Hardware{Disks: []drives.Drive{quick}}
		}}
		if disks := w.Settle(); len(disks) != 2 {
			t.Errorf("the choice is among %v", disks)
		}
	})
}

func TestADiskThatComesUnannouncedCallsOffTheWipingOfOneThatWasNotNamed(t *testing.T) {
	for name, c := range map[string]struct {
		content disk.Content
		serial  string
		late    time.Duration
		stands  bool
	}{
		"data":                   {disk.Foreign, "", 45 * time.Second, false},
		"data, on the only disk": {disk.Foreign, "", time.Hour, true},
		"data, on a named disk":  {disk.Foreign, "QUICK", 45 * time.Second, true},
		"a blank disk":           {disk.Blank, "", 45 * time.Second, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := lateDisk(c.late)
			all := []installer.Survey{{Drive: w.Settle()[0], Content: c.content}}
			plan := installer.Plan{Wipe: true, Disk: config.DiskMatch{Serial: c.serial}}
			if stands := w.Confirm(plan, all, quick); stands != c.stands {
				t.Errorf("%s: the choice stands: %t", name, stands)
			}
		})
	}
}
