package clock

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// System adjusts the kernel's clock.
type System struct{}

// Step moves the clock at once.
func (System) Step(offset time.Duration) error {
	t := unix.NsecToTimespec(offset.Nanoseconds())
	return adjust(unix.Timex{Modes: unix.ADJ_SETOFFSET | unix.ADJ_NANO, Time: unix.Timeval{Sec: t.Sec, Usec: t.Nsec}})
}

// Slew feeds the kernel's phase-locked loop. That also marks the clock as
// synchronised, so the kernel copies it to the hardware clock.
func (System) Slew(offset time.Duration) error {
	return adjust(unix.Timex{
		Modes:    unix.ADJ_OFFSET | unix.ADJ_NANO | unix.ADJ_STATUS | unix.ADJ_TIMECONST | unix.ADJ_MAXERROR | unix.ADJ_ESTERROR,
		Status:   unix.STA_PLL,
		Offset:   offset.Nanoseconds(),
		Constant: 4, // log2(pollEvery) - 4
	})
}

func adjust(t unix.Timex) error {
	if _, err := unix.Adjtimex(&t); err != nil {
		return fmt.Errorf("adjust the clock: %w", err)
	}
	return nil
}

// Host is the clock of a node in namespaces, which is its host's to keep.
type Host struct{}

// Step leaves it alone.
func (Host) Step(time.Duration) error { return nil }

// Slew leaves it alone.
func (Host) Slew(time.Duration) error { return nil }
