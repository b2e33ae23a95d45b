// Package crashes reports the kernel panics and watchdog resets that ended earlier boots.
//
// A kernel that panics leaves the end of its log with the firmware, through pstore. The firmware has room for only a
// few of those, so the next boot moves them to the state partition, as one "keelson-crash" document each.
package crashes

import (
	"fmt"
	"slices"
	"time"
)

// A Kind is what went wrong.
type Kind string

// These are the kinds of crash.
const (
	Panic Kind = "panic"
	// Oops is a fault in the kernel after which it went on running.
	Oops Kind = "oops"
	// Watchdog is a reset of a machine that hung.
	Watchdog Kind = "watchdog"
)

// A Crash is one panic, oops or reset.
type Crash struct {
	Kind Kind `json:"kind"`
	// Time is by the clock of the kernel that crashed. For a reset it is the start of the next boot.
	Time time.Time `json:"time"`
	// Message is the cause in one line. It may be empty.
	Message string `json:"message,omitempty"`
	// Log is the end of the kernel's log. A reset leaves none.
	Log string `json:"log,omitempty"`
	// Sources name the records that it was made from, so that one which is read twice is kept once.
	Sources []string `json:"sources"`
}

func (c Crash) String() string {
	when := c.Time.UTC().Format(time.RFC3339)
	text := "the kernel panicked at " + when
	switch c.Kind {
	case Watchdog:
		return "the machine hung, and its watchdog reset it at " + when
	case Oops:
		text = "the kernel had an oops at " + when
	}
	if c.Message != "" {
		text += ": " + c.Message
	}
	return text
}

// among reports whether a list has the crash. One shared record is enough, since a power cut may have left only some of
// a crash's records with the firmware.
func (c Crash) among(list []Crash) bool {
	for _, other := range list {
		for _, source := range c.Sources {
			if slices.Contains(other.Sources, source) {
				return true
			}
		}
	}
	return false
}

// warnFor is long enough for a crash to be seen by somebody who looks once a week.
const warnFor = 7 * 24 * time.Hour

// warning describes the last of the recent crashes, or returns "" if there is none. The list all has the oldest first.
// Those that this boot has found count as recent by its uptime, since the clock may have been wrong at the crash.
func warning(all, found []Crash, now time.Time, uptime time.Duration) string {
	recent := slices.DeleteFunc(slices.Clone(all), func(c Crash) bool {
		if c.among(found) {
			return uptime >= warnFor
		}
		return now.Sub(c.Time).Abs() >= warnFor
	})
	if len(recent) == 0 {
		return ""
	}
	text := recent[len(recent)-1].String()
	if len(recent) > 1 {
		text += fmt.Sprintf(" (the last of %d on record)", len(recent))
	}
	return text + `; see "keelson logs ` + Name + `"`
}
