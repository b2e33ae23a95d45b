//go:build qemu

package qemutests

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/localcluster/qemu"
	"github.com/keelson-os/keelson/qemu-tests/faults"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

func TestTwentyFaultsOnThreeControllers(t *testing.T) {
	n, names := &node{Cluster: rig.New(t, localcluster.QEMU)}, []string{"controller-1", "controller-2", "controller-3"}
	n.Patience, n.disks = 15*time.Minute, faults.ServeDisks(t, n.Home, names...)
	n.Run(t, n.Up("--controllers", "3")...)
	n.Run(t, "images", "import", rig.Archive(t, rig.Busybox(t), tools))
	s := n.suite(t, "three", 20, names...)
	s.Pause = time.Second
	// Each hits one controller. One that lasts does so for longer than an election.
	add := func(kind string, inflict func(t *testing.T, name string, r *rand.Rand, last func()) string) {
		s.Faults = append(s.Faults, faults.Fault{Name: kind, Inflict: func(t *testing.T, r *rand.Rand) string {
			name, length := names[r.IntN(3)], faults.Between(r, 8*time.Second, 20*time.Second)
			time.Sleep(faults.Between(r, time.Second, 3*time.Second))
			lasted := ""
			what := inflict(t, name, r, func() { time.Sleep(length); lasted = " for " + length.String() })
			return what + name + lasted
		}})
	}
	check := func(t *testing.T, err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	add("power", func(t *testing.T, name string, r *rand.Rand, _ func()) string {
		defer n.Run(t, "vm", "start", name)
		return n.cut(t, name, r) + ": "
	})
	add("partition", func(t *testing.T, name string, _ *rand.Rand, last func()) string {
		check(t, n.Local(t).Partition(n.Named(t, name)))
		last()
		check(t, n.Local(t).Partition())
		return ""
	})
	add("a frozen machine", func(t *testing.T, name string, _ *rand.Rand, last func()) string {
		check(t, qemu.Monitor(t.Context(), n.Named(t, name).Hardware(), "stop", nil))
		last()
		check(t, qemu.Monitor(t.Context(), n.Named(t, name).Hardware(), "cont", nil))
		return ""
	})
	add("a killed process", func(t *testing.T, name string, r *rand.Rand, _ func()) string {
		process := []string{"consensus", "kubernetes", "containerd"}[r.IntN(3)]
		pid := n.pidOf(t, name, process)
		_, err := n.Try(t.Context(), "--node", name, "debug", tools, "--", "kill", "-9", fmt.Sprint(pid)) // which containerd's end breaks off
		graphtest.Eventually(t, time.Minute, func() error {
			if n.pidOf(t, name, process) == pid {
				return errors.Join(errors.New(process+" lives on"), err)
			}
			return nil
		})
		return process + " of "
	})
	add("a clock jump", func(t *testing.T, name string, r *rand.Rand, _ func()) string {
		jump := faults.Between(r, 2*time.Minute, 48*time.Hour) * time.Duration(1-2*r.IntN(2))
		n.Run(t, "--node", name, "debug", tools, "--", "date", "-s", fmt.Sprint("@", time.Now().Add(jump).Unix()))
		graphtest.Eventually(t, n.Patience, func() error { return n.checkClock(t, name) })
		return fmt.Sprint(jump, " on ")
	})
	s.Hold(t)
	equal(t, "the voters", n.Voters(t), strings.Join(names, " "))
	n.kubectl(t, "wait", "--for=condition=Ready", "nodes", "--all", "--timeout=5m")
}

func (n *node) pidOf(t *testing.T, name, service string) int {
	all := clitest.Rows[clitest.Service](t, n.CLI, "--node", name, "services")
	return all[slices.IndexFunc(all, func(s clitest.Service) bool { return s.Name == service })].PID
}

func (n *node) checkClock(t *testing.T, name string) error {
	metrics, err := n.Try(t.Context(), "--node", name, "metrics")
	_, rest, _ := strings.Cut(metrics, "\nnode_time_seconds ")
	text, _, _ := strings.Cut(rest, "\n")
	if seconds, _ := strconv.ParseFloat(text, 64); time.Since(time.Unix(int64(seconds), 0)).Abs() > time.Minute {
		return errors.Join(fmt.Errorf("the clock of %s shows %s", name, text), err)
	}
	return nil
}
