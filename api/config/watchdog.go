package config

import (
	"fmt"
	"time"
)

// The bounds of a watchdog's timeout. With less, a busy machine would be reset.
const (
	minWatchdogTimeout = 30 * time.Second
	maxWatchdogTimeout = 10 * time.Minute
)

// Watchdog configures the timer that resets a machine whose kernel or PID 1 hangs.
type Watchdog struct {
	// `false` leaves `/dev/watchdog` to a pod. The node then uses it only while an update is on trial.
	Enabled *bool `json:"enabled,omitempty"`
	// How long the machine may hang, from `30s` to `10m`. The default is `2m`.
	Timeout Duration `json:"timeout,omitzero"`
}

// IsOff reports whether a switch that is on by default has been turned off.
func IsOff(setting *bool) bool { return setting != nil && !*setting }

func (w Watchdog) check(fault faultFunc) {
	timeout := time.Duration(w.Timeout)
	if timeout != 0 && (timeout < minWatchdogTimeout || timeout > maxWatchdogTimeout) {
		fault("timeout", fmt.Errorf("%s is not between 30s and 10m", timeout))
	}
}
