package power

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
)

// These tests make their own Switch, since NewSwitch changes what Ctrl-Alt-Del does on the machine.

func TestOnlyTheFirstRequestCounts(t *testing.T) {
	s := make(Switch, 1)
	s.Ask(Reboot)
	s.Ask(PowerOff)
	if got := <-s; got != Reboot || len(s) > 0 {
		t.Errorf("it is %s, with %d more requests", got, len(s))
	}
}

func TestSIGPWRAsksToPowerOff(t *testing.T) {
	s := make(Switch, 1)
	g := graphtest.Run(t, s.SignalButton())
	graphtest.Eventually(t, time.Minute, func() error {
		if all, _ := g.Statuses(); all[0].State != graph.Running {
			return fmt.Errorf("it is %s", all[0].State)
		}
		return nil
	})
	if err := unix.Kill(os.Getpid(), unix.SIGPWR); err != nil {
		t.Fatal(err)
	}
	if got := <-s; got != PowerOff {
		t.Errorf("it is %s", got)
	}
}
