//go:build qemu

package qemutests

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/qemu-tests/faults"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// across checks that a restart of the machine loses nothing.
func (n *node) across(t *testing.T, restart func()) {
	t.Helper()
	objects := func() string {
		return n.kubectl(t, "--kubeconfig", n.kubeconfig, "get", "nodes,deployments,pods,services,secrets,configmaps,widgets",
			"-o", "jsonpath={range .items[*]}{.kind}/{.metadata.name} {.metadata.uid} {.data}\n{end}")
	}
	status := n.Status(t)
	n.kubectl(t, "create", "configmap", "last-word-"+status.BootID)
	before := objects()

	restart()

	after := n.Status(t)
	if after.BootID == status.BootID || after.MachineID != status.MachineID {
		t.Errorf("the node was %+v, and is %+v", status, after)
	}
	equal(t, "the objects", objects(), before)
	n.awaitWeb(t)
	n.awaitShell(t, "notes", "cat /data/note", "kept")
	n.Await(t, "web-", "kubectl", "--kubeconfig", n.kubeconfig, "exec", "client", "--", "wget", "-qO-", "http://web/hostname")
}

func (n *node) survivesAReboot(t *testing.T) {
	n.across(t, func() { n.Run(t, "reboot") })
	equal(t, "the pod's notes", n.shell(t, "client", "cat /notes/log"), "started\nwarned\nstopped\nstarted")
	equal(t, "what the last pod found as it stopped", n.shell(t, "client", "cat /notes/last"),
		"client stopped\napiserver\nmain\nsidecar")
	n.Shows(t, "rebooting", "logs", "init", "--previous-boot")
	n.Shows(t, "Linux version", "logs", "kernel", "--previous-boot")
	for _, volume := range []string{"state", "data"} {
		if log := n.Run(t, "logs", volume); strings.Contains(log, "recovering journal") || !strings.Contains(log, "clean") {
			t.Errorf("%s was not unmounted:\n%s", volume, log)
		}
	}
}

func (n *node) survivesAPowerCut(t *testing.T) {
	n.across(t, func() {
		s := n.suite(t, "core", 1, rig.Node)
		s.Seed, s.Faults = 1, []faults.Fault{{Name: "power", Inflict: func(t *testing.T, r *rand.Rand) string {
			time.Sleep(3 * time.Second)
			n.Run(t, "vm", "cut", rig.Node)
			lost := n.cut(t, rig.Node, r)
			n.Refuses(t, "unreachable", "status")
			n.Run(t, "up")
			return lost
		}}}
		s.Hold(t)
		n.kubectl(t, "delete", "configmap", s.Register(0), s.Register(1), s.Register(2))
	})
	n.Shows(t, "recovering journal", "logs", "state")
}

func (n *node) powerButtonTurnsItOff(t *testing.T) {
	n.Run(t, "down")
	equal(t, "the machine", clitest.Rows[struct{ State string }](t, n.CLI, "vm", "list")[0].State, "off")
	console := n.Run(t, "vm", "console", rig.Node)
	if !strings.Contains(console, "keelson: powering off") || !strings.Contains(console, "keelson: halted") || strings.Contains(console, "did not finish") {
		t.Errorf("the machine did not shut down in order:\n%s", console)
	}
}
