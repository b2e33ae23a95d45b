package update

import (
	"testing"

	"github.com/keelson-os/keelson/services/node/crashes"
)

func TestTheVerdictNamesWhatEndedTheLastBoot(t *testing.T) {
	earlier := crashes.Crash{Kind: crashes.Panic, Message: "earlier"}
	last := crashes.Crash{Kind: crashes.Panic, Message: "last"}
	for want, found := range map[string][]crashes.Crash{
		"its kernel panicked: last":                   {earlier, last},
		"its kernel panicked":                         {{Kind: crashes.Panic}},
		"it hung, and the watchdog reset the machine": {earlier, {Kind: crashes.Watchdog}},

		"the machine was reset before it had proved healthy: it hung, or lost its power": {{Kind: crashes.Oops}},
	} {
		if got := postMortem(found); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
