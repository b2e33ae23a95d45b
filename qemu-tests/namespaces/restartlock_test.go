package namespaces

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestLongControllersRestartInTurn(t *testing.T) {
	if !apart(t) {
		return
	}
	c := newCluster(t)
	c.seed(t, "b", "controller,worker")
	c.seed(t, "c", "controller,worker")
	c.AwaitThreeVoters(t, 3)
	c.introduce(t, "b", "c")
	clitest.InTurn(t, []clitest.Step{
		{Name: "TwoRebootsAndARestartAtOnce", Run: c.twoRebootsAndARestartAtOnce},
		{Name: "ARolloutAndARestartAtOnce", Run: c.aRolloutAndARestartAtOnce},
		{Name: "NoRepairIsLockedOut", Run: c.noRepairIsLockedOut},
	})
}

// atOnce starts commands together, and expects each to work.
func (c *cluster) atOnce(t *testing.T, commands ...string) {
	var running sync.WaitGroup
	for _, command := range commands {
		running.Go(func() {
			out, err := c.Command(t.Context(), strings.Fields(command)...).CombinedOutput()
			t.Logf("%s:\n%s", command, out)
			if err != nil {
				t.Errorf("%s: %v", command, err)
			}
		})
	}
	running.Wait()
}

// An absence lasts from when a controller's etcd stops working until it works again.
type absence struct {
	node     string
	from, to time.Time
}

// absences reads a controller's log of this boot, after that of the one before if it has rebooted.
func (c *cluster) absences(t *testing.T, name string, since time.Time, rebooted bool) []absence {
	log := c.Run(t, "--node", name, "logs", "consensus")
	if rebooted {
		log = c.Run(t, "--node", name, "logs", "consensus", "--previous-boot") + log
	}
	var all []absence
	var from time.Time
	for line := range strings.Lines(log) {
		stamp, _, _ := strings.Cut(line, " ")
		at, err := time.Parse(time.RFC3339, stamp)
		switch {
		case err != nil || at.Before(since):
		case strings.Contains(line, "closing etcd server") && from.IsZero():
			from = at
		case strings.Contains(line, "ready to serve client requests") && !from.IsZero():
			all, from = append(all, absence{name, from, at}), time.Time{}
		}
	}
	return all
}

// expectInTurn waits until etcd's members have restarted so often, and checks that no two were down at once.
func (c *cluster) expectInTurn(t *testing.T, since time.Time, count int, rebooted ...string) {
	t.Helper()
	var all []absence
	graphtest.Eventually(t, patience, func() error {
		all = nil
		for name := range c.nodes {
			all = append(all, c.absences(t, name, since, slices.Contains(rebooted, name))...)
		}
		if len(all) != count {
			return fmt.Errorf("there should be %d restarts: %v", count, all)
		}
		return nil
	})
	c.AwaitAllReady(t, 3)
	slices.SortFunc(all, func(a, b absence) int { return a.from.Compare(b.from) })
	for i := 1; i < len(all); i++ {
		if all[i].from.Before(all[i-1].to) {
			t.Errorf("two members of etcd were down at once: %v", all)
		}
	}
}

func (c *cluster) twoRebootsAndARestartAtOnce(t *testing.T) {
	began := time.Now()
	c.atOnce(t, "--node a reboot", "--node b reboot", "--node c services restart consensus")
	c.expectInTurn(t, began, 3, "a", "b")
}

func (c *cluster) aRolloutAndARestartAtOnce(t *testing.T) {
	began := time.Now()
	text, quota := c.Run(t, "config", "get"), regexp.MustCompile(`quotaMiB: \d+`)
	if !quota.MatchString(text) {
		t.Fatalf("the configuration names no quota:\n%s", text)
	}
	file := rig.File(t, "cluster.yaml", quota.ReplaceAllString(text, "quotaMiB: 512"))
	var applying sync.WaitGroup
	applying.Go(func() { c.atOnce(t, "config apply "+file) })
	c.Await(t, "trying revision", "--node", "a", "services")
	c.atOnce(t, "--node c services restart consensus")
	applying.Wait()
	c.expectInTurn(t, began, 4)
}

func (c *cluster) noRepairIsLockedOut(t *testing.T) {
	c.Run(t, "--node", "c", "shutdown")
	c.Refuses(t, "etcd would lose its quorum", "--node", "a", "services", "restart", "seat")
	c.Run(t, "--node", "a", "services", "restart", "seat", "--force")
	c.nodes["b"].Off(t)
	c.Await(t, "no quorum", "--node", "a", "services")
	c.Run(t, "--node", "a", "services", "restart", "consensus")
	c.nodes["b"].On(t)
	c.nodes["c"].On(t)
	c.AwaitAllReady(t, 3)
}
