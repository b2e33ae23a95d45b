package namespaces

import (
	"os"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// losesNothingAcross checks that objects, pods, a volume and an old kubeconfig outlast a restart of the node.
func (n *podHost) losesNothingAcross(t *testing.T, restart func()) {
	t.Helper()
	objects := func() string {
		return n.Kubectl(t, "--kubeconfig", n.kubeconfig,
			"get", "nodes,deployments,pods,services,secrets,configmaps,widgets",
			"-o", "jsonpath={range .items[*]}{.kind}/{.metadata.name} {.metadata.uid} {.data}\n{end}")
	}
	status := n.Status(t)
	n.Kubectl(t, "create", "configmap", "last-word-"+status.BootID)
	before := objects()

	restart()

	if after := n.Status(t); after.BootID == status.BootID || after.MachineID != status.MachineID {
		t.Errorf("the node was %+v, and is %+v", status, after)
	}
	rig.Equal(t, "the objects", objects(), before)
	n.awaitWeb(t)
	n.AwaitShell(t, "notes", "cat /data/note", "kept")
}

func (n *podHost) survivesAReboot(t *testing.T) {
	n.losesNothingAcross(t, func() { n.Run(t, "reboot") })
	rig.Equal(t, "the pod's notes", n.Shell(t, "client", "cat /notes/log"), "started\nwarned\nstopped\nstarted")
	rig.Equal(t, "what the last pod found as it stopped", n.Shell(t, "client", "cat /notes/last"),
		"client stopped\napiserver\nmain\nsidecar")
	n.Shows(t, "rebooting", "logs", "init", "--previous-boot")
}

func (n *podHost) survivesACut(t *testing.T) {
	notes := n.Shell(t, "client", "cat /notes/log")
	n.losesNothingAcross(t, func() {
		n.Run(t, "vm", "cut", rig.Node)
		n.Refuses(t, "unreachable", "status")
		n.Run(t, "up")
	})
	rig.Equal(t, "the notes of a pod that got no warning", n.Shell(t, "client", "cat /notes/log"), notes+"\nstarted")
}

func (n *podHost) downShutsItDownInOrder(t *testing.T) {
	n.Run(t, "down")
	rig.Equal(t, "the machine", clitest.Rows[listedMachine](t, n.CLI, "vm", "list")[0].State, "off")
	console := n.Run(t, "vm", "console", rig.Node)
	clitest.Mentions(t, console, "keelson: powering off", "keelson: halted")
	if strings.Contains(console, "did not finish") {
		t.Errorf("the node did not shut down in order:\n%s", console)
	}
	notes, err := os.ReadFile(n.Inside(t, rig.Node).Stored("/var/notes/log"))
	if !strings.HasSuffix(string(notes), "started\nwarned\nstopped\n") {
		t.Errorf("the pod was not stopped in order; its notes are %q: %v", notes, err)
	}
}
