package watchdog

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const class = "/sys/class/watchdog"

// A device is one of the machine's watchdogs, as sysfs describes it.
type device struct {
	name, identity string
	// active says that a program has started it. noWayOut says that it cannot be stopped then.
	active, noWayOut bool
	// These bound its timeout. Each is 0 if it has no such bound.
	least, most time.Duration
}

func (d device) String() string { return d.name + " (" + d.identity + ")" }

func (d device) isSoftware() bool { return d.identity == "Software Watchdog" }

// devicesIn returns the watchdogs that can reset the machine, hardware first. That leaves out the one of Intel's
// Management Engine, which only raises an alarm.
func devicesIn(class string) []device {
	dirs, _ := filepath.Glob(filepath.Join(class, "watchdog*")) // the pattern is valid
	var hardware, software []device
	for _, dir := range dirs {
		if number(dir, "options")&unix.WDIOF_ALARMONLY != 0 {
			continue
		}
		d := device{
			name:     filepath.Base(dir),
			identity: attribute(dir, "identity"),
			active:   attribute(dir, "state") == "active",
			noWayOut: number(dir, "nowayout") != 0,
			least:    time.Duration(number(dir, "min_timeout")) * time.Second,
			most:     time.Duration(number(dir, "max_timeout")) * time.Second,
		}
		if d.isSoftware() {
			software = append(software, d)
		} else {
			hardware = append(hardware, d)
		}
	}
	return slices.Concat(hardware, software)
}

// fit returns the nearest timeout that the device can count.
func (d device) fit(timeout time.Duration) time.Duration {
	return min(max(timeout, d.least), cmp.Or(d.most, max(timeout, d.least)))
}

// attribute returns "" if the file cannot be read.
func attribute(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(text))
}

// number returns 0 if the file cannot be read.
func number(dir, name string) int64 {
	n, _ := strconv.ParseInt(attribute(dir, name), 0, 64)
	return n
}
