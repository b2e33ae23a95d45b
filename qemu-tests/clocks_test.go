//go:build qemu

package qemutests

import (
	"slices"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// clockRow is what "keelson status" says of a node's time.
type clockRow struct {
	State                    string
	Time, CertificatesExpire time.Time
	ClockSynchronised        bool
}

// awaitClocks waits until so many nodes are ready, are that far ahead of the host, and have certificates of that time.
func awaitClocks(t *testing.T, c rig.Cluster, nodes int, ahead time.Duration) {
	t.Helper()
	amiss := func(row clockRow) bool {
		left := row.CertificatesExpire.Sub(row.Time)
		return row.State != "ready" || (time.Until(row.Time)-ahead).Abs() > time.Hour || left < 0 || left > 24*time.Hour
	}
	clitest.AwaitRows(t, c.CLI, func(rows []clockRow) bool {
		return len(rows) == nodes && !slices.ContainsFunc(rows, amiss)
	}, "status")
}

func TestWrongClocksPoisonNothing(t *testing.T) {
	const day, noServer = 24 * time.Hour, "time: {servers: [192.0.2.250]}\n"
	at := func(ahead time.Duration) string { return "--clock=" + time.Now().Add(ahead).UTC().Format(time.RFC3339) }
	set := func(t *testing.T, c rig.Cluster, servers string) {
		c.With("apiVersion: keelson/v1\nkind: Cluster\n"+servers).Run(t, "config", "apply", "-")
	}
	found := func(t *testing.T, clock string) rig.Cluster {
		c := rig.New(t, localcluster.QEMU)
		c.Add(t, noServer)
		c.Run(t, c.Up(clock)...)
		c.StartCaller(t, rig.Node)
		return c
	}
	t.Run("AYearAhead", func(t *testing.T) {
		c := found(t, at(365*day))
		awaitClocks(t, c, 1, 365*day)
		set(t, c, "")
		awaitClocks(t, c, 1, 0)
		c.AwaitCaller(t)
		c.Kubectl(t, "run", "after", "--image="+layout.PauseImage)
		c.AwaitPods(t, "after")
	})
	t.Run("DecadesBehindAndThen400DaysOn", func(t *testing.T) {
		c := found(t, "--clock=1999-01-02") // the firmware takes 1970 for 2070, and knows no year before 1998
		c.Shows(t, "the clock is before the image's build time", "logs", "clock")
		set(t, c, "")
		clitest.AwaitRow(t, c.CLI, func(row clockRow) bool { return row.ClockSynchronised }, "status")
		awaitClocks(t, c, 1, 0)
		c.AwaitCaller(t)

		// The new worker's own clock is right, and it takes the controller's.
		set(t, c, noServer)
		c.Run(t, "vm", "cut", rig.Node)
		c.Run(t, "up", at(400*day))
		c.Run(t, "up", "--workers=1")
		awaitClocks(t, c, 2, 400*day)
		c.AwaitCaller(t)
	})
}
