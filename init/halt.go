package main

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/services/node/power"
	"github.com/keelson-os/keelson/services/workload/shutdown"
	"github.com/keelson-os/keelson/storage/mounts"
)

// Each step of a shutdown is given up at its deadline, so the whole takes at
// most their sum.
const (
	servicesDeadline  = shutdown.MaxGrace + 2*time.Minute
	processesDeadline = 10 * time.Second
	unmountDeadline   = 50 * time.Second
	watchdogDeadline  = 5 * time.Second
)

// halt ends the machine once its services have stopped. It returns only if that fails.
func (n node) halt(request power.Request, stopped <-chan struct{}) error {
	n.within(servicesDeadline, "stopping the services", func() error { <-stopped; return nil })
	n.within(processesDeadline, "ending the remaining processes", func() error {
		if err := unix.Kill(-1, unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
		n.Reaper.AwaitChildless()
		return nil
	})
	n.within(unmountDeadline, "unmounting", mounts.UnmountAll)
	n.within(watchdogDeadline, "leaving the watchdog", func() error {
		return n.watchdog.Finish(request == power.Reboot)
	})
	n.Console.Say("halted")
	n.Console.Flush()
	if request == power.PowerOff && len(n.stayOnUntil) > 0 {
		time.Sleep(time.Until(<-n.stayOnUntil))
	}
	return unix.Reboot(int(request))
}

func (n node) within(deadline time.Duration, what string, step func() error) {
	done := make(chan error, 1)
	go func() { done <- step() }()
	select {
	case err := <-done:
		if err != nil {
			n.Console.Say(what + ": " + err.Error())
		}
	case <-time.After(deadline):
		n.Console.Say(what + " did not finish within " + deadline.String() + "; going on")
	}
}
