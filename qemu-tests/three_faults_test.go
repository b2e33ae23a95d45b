//go:build qemu

package qemutests

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/faults"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// These are the faults that need a machine. Those of qemu-tests/namespaces lose no unflushed write, and set no clock.
func TestCutsAndClockJumpsOnThreeControllers(t *testing.T) {
	names := []string{"controller-1", "controller-2", "controller-3"}
	n := &node{Cluster: rig.New(t, localcluster.QEMU)}
	n.Patience, n.disks = 15*time.Minute, faults.ServeDisks(t, n.Home, names...)
	n.Run(t, n.Up("--controllers", "3")...)
	n.ImportBusybox(t)
	s := n.suite(t, "three", 8, names...)
	s.Pause, s.Scribes = time.Second, faults.StartScribes(t, n.Cluster, faults.ScribeImage(t), 30*time.Second)
	add := func(kind string, inflict func(t *testing.T, name string, r *rand.Rand) string) {
		s.Faults = append(s.Faults, faults.Fault{Name: kind, Inflict: func(t *testing.T, r *rand.Rand) string {
			time.Sleep(faults.Between(r, time.Second, 3*time.Second))
			return inflict(t, names[r.IntN(len(names))], r)
		}})
	}
	add("power", func(t *testing.T, name string, r *rand.Rand) string {
		defer n.Run(t, "vm", "start", name)
		return n.cut(t, name, r)
	})
	add("a clock jump", n.jumpClock)
	s.Hold(t)
	rig.Equal(t, "the voters", n.Voters(t), strings.Join(names, " "))
	n.Kubectl(t, "wait", "--for=condition=Ready", "nodes", "--all", "--timeout=5m")
}

// jumpClock sets a node's clock forward or back, and waits until the node has put it right.
func (n *node) jumpClock(t *testing.T, name string, r *rand.Rand) string {
	jump := faults.Between(r, 2*time.Minute, 48*time.Hour) * time.Duration(1-2*r.IntN(2))
	// Busybox's date exits with 0 even if it could not set the clock, and says so only on standard error.
	script := fmt.Sprintf("date -s @%d 2>&1 >/dev/null", time.Now().Add(jump).Unix())
	if complaint := n.Run(t, "--node", name, "debug", rig.BusyboxImage, "--", "sh", "-c", script); complaint != "" {
		t.Fatalf("the clock of %s was not set: %s", name, complaint)
	}
	type status struct{ Time time.Time }
	isRight := func(s status) bool { return time.Since(s.Time).Abs() < time.Minute }
	clitest.AwaitRow(t, n.CLI, isRight, "--node", name, "status")
	return fmt.Sprint(jump, " on ", name)
}
