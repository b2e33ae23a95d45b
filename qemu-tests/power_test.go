//go:build qemu

package qemutests

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/faults"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// across checks that the machine's disk gives back objects, an image and a volume after a restart.
func (n *node) across(t *testing.T, restart func()) {
	t.Helper()
	status := n.Status(t)
	lastWord := "last-word-" + status.BootID
	n.Kubectl(t, "create", "configmap", lastWord)
	objects := func() string {
		return n.Kubectl(t, "get", "node/"+rig.Node, "pod/left", "configmap/"+lastWord,
			"-o", "jsonpath={.items[*].metadata.uid}")
	}
	before := objects()

	restart()

	if after := n.Status(t); after.BootID == status.BootID || after.MachineID != status.MachineID {
		t.Errorf("the node was %+v, and is %+v", status, after)
	}
	rig.Equal(t, "the objects", objects(), before)
	n.AwaitPageAt(t, n.NodePortURL(t, rig.Node, 30080))
	n.AwaitShell(t, "left", "cat /data/note", "kept")
}

func (n *node) survivesAReboot(t *testing.T) {
	n.across(t, func() { n.Run(t, "reboot") })
	n.Shows(t, "rebooting", "logs", "init", "--previous-boot")
	n.Shows(t, "Linux version", "logs", "kernel", "--previous-boot")
	for _, volume := range []string{"state", "data"} {
		if log := n.Run(
			t,
			"logs",
			volume,
		); strings.Contains(log, "recovering journal") ||
			!strings.Contains(log, "clean") {
			t.Errorf("%s was not unmounted:\n%s", volume, log)
		}
	}
}

func (n *node) survivesAPowerCut(t *testing.T) {
	cut := func(t *testing.T, r *rand.Rand) string {
		time.Sleep(3 * time.Second) // for the suite's client to write
		lost := n.cut(t, rig.Node, r)
		n.Run(t, "up")
		return lost
	}
	n.across(t, func() {
		s := n.suite(t, "core", 1, rig.Node)
		s.Seed, s.Faults = 1, []faults.Fault{{Name: "power", Inflict: cut}}
		s.Hold(t)
	})
	n.Shows(t, "recovering journal", "logs", "state")
}

func (n *node) powerButtonTurnsItOff(t *testing.T) {
	n.Run(t, "down")
	rig.Equal(t, "the machine", clitest.Rows[struct{ State string }](t, n.CLI, "vm", "list")[0].State, "off")
	console := n.Run(t, "vm", "console", rig.Node)
	clitest.Mentions(t, console, "keelson: powering off", "keelson: halted")
	if strings.Contains(console, "did not finish") {
		t.Errorf("the machine did not shut down in order:\n%s", console)
	}
}
