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

// Slew feeds the kernel's phase-locked loop. That also tells the kernel that the clock is
// synchronised, so it copies the time to the hardware clock.
func (System) Slew(offset time.Duration) error {
	const modes = unix.ADJ_OFFSET | unix.ADJ_NANO | unix.ADJ_STATUS | unix.ADJ_TIMECONST |
		unix.ADJ_MAXERROR | unix.ADJ_ESTERROR
	return adjust(unix.Timex{
		Modes:    modes,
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

// Host is the clock of a node in namespaces. That clock is the host's, so the node leaves it alone.
type Host struct{}

// Step does nothing.
func (Host) Step(time.Duration) error { return nil }

// Slew does nothing.
func (Host) Slew(time.Duration) error { return nil }
