package update

import (
	"slices"
	"strings"

	"github.com/keelson-os/keelson/services/node/crashes"
)

// postMortem says why a trial ended before it could record a cause, from the crashes that this boot has found.
func postMortem(found []crashes.Crash) string {
	for _, c := range slices.Backward(found) {
		switch c.Kind {
		case crashes.Panic:
			return strings.TrimSuffix("its kernel panicked: "+c.Message, ": ")
		case crashes.Watchdog:
			return "it hung, and the watchdog reset the machine"
		}
	}
	return "the machine was reset before it had proved healthy: it hung, or lost its power"
}
