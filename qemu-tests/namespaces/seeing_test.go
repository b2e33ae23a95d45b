package namespaces

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestSeeingWhatIsWrong(t *testing.T) {
	busybox := rig.Busybox(t) // while it can still be downloaded
	if !apart(t) {
		return
	}
	n := bootstrapped(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "Views", Run: n.views},
		{Name: "Contexts", Run: n.contexts},
		{Name: "APodsLogCannotDriveTheTerminal", Run: func(t *testing.T) {
			n.Run(t, "images", "import", rig.Archive(t, busybox, rig.BusyboxImage))
			n.rack.RunPod(t, rig.Pod{Name: "web", Script: "echo '\x1b[2J\u009b'; sleep 99999"})
			n.Await(t, `main: \x1b[2J\u009b`, "logs", "pod/default/web")
		}},
		{Name: "LogsAreFilteredAndFollowed", Run: n.logsAreFilteredAndFollowed},
		{Name: "AStoppedEtcdIsNamed", Run: func(t *testing.T) {
			n.Inside().Signal(t, "consensus", syscall.SIGSTOP)
			n.Await(t, "problem: consensus: the etcd process has stopped responding\n  to do: read", "status")
			n.Shows(t, "waits for consensus", "dashboard")
			n.Inside().Signal(t, "consensus", syscall.SIGCONT)
			n.AwaitReady(t)
		}},
	})
}

func (n node) views(t *testing.T) {
	for command, want := range map[string]string{
		"services -o tree":             "└─",
		"services -o dot":              `"pki" -> "credentials" [style=dashed];`,
		"inspect processes":            " consensus ",
		"inspect mounts":               "/run ",
		"inspect links -o json":        `"192.0.2.10/24"`,
		"inspect routes":               "192.0.2.1 ",
		"inspect sockets":              "127.0.0.1:2379",
		"inspect files /state":         "identity.json",
		"inspect file " + layout.Hosts: layout.APIServerAlias,
		"metrics":                      `etcd_server_has_leader{process="consensus"} 1`,
		"metrics job":                  `"192.0.2.10:7445"`,
		"__complete logs cons":         "consensus\n",
	} {
		n.Shows(t, want, strings.Fields(command)...)
	}
	for _, path := range []string{
		layout.Identity,
		"/proc/1/root" + layout.ControllerSecrets,
		layout.KubeCredentials + "/kubernetes-ca.key",
		"/dev/null",
		"/proc/1/environ",
	} {
		n.Refuses(t, "any user could read", "inspect", "file", path)
	}
	n.Refuses(t, "no such file", "inspect", "files", "/none")

	file, ended := filepath.Join(t.TempDir(), "api.pcap"), make(chan error, 1)
	go func() { _, err := n.Try(t.Context(), "capture", file, "--port=6443", "--count=3"); ended <- err }()
	for len(ended) == 0 {
		n.Run(t, "kubectl", "version")
	}
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
	packets, err := os.ReadFile(file)
	if err != nil || !bytes.HasPrefix(packets, []byte{0xd4, 0xc3, 0xb2, 0xa1}) ||
		bytes.Count(packets, n.Host.MAC()) != 3 {
		t.Errorf("the capture is %x: %v", packets, err)
	}
	n.Refuses(t, "file exists", "capture", file)
}

func (n node) contexts(t *testing.T) {
	other, code := fresh(t)
	n.Refuses(t, "there is no context", "context", "use", "lab")
	n.Run(t, "--context", "Lab", "adopt", other.api, code, "--name", "other", "--config", "testdata/lone.yaml")
	rig.Equal(t, "the node of the first context", n.Status(t).Name, rig.Node)
	n.Run(t, "context", "use", "lab")
	rig.Equal(t, "the node of the second context", n.Status(t).Name, "other")
	n.Refuses(t, "nor the current one", "context", "delete", "lab", "--yes")
	n.Run(t, "context", "use", "default")
	n.Run(t, "context", "delete", "lab", "--yes")
	n.Refuses(t, "there is no cluster", "--context", "lab", "status")
}

func (n node) logsAreFilteredAndFollowed(t *testing.T) {
	for _, filter := range []string{"--severity=error", "--until=1h", "--since=2999-01-01"} {
		if lines := n.Run(t, "logs", "init", filter); lines != "" {
			t.Errorf("%s let through %s", filter, lines)
		}
	}
	n.Shows(t, "is starting", "logs", "init", "--since=1h", "--severity=info")

	out, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	following := n.Command(t.Context(), "logs", "init", "-f")
	following.Stdout = out
	if err := following.Start(); err != nil {
		t.Fatal(err)
	}
	boots := func(want int) {
		graphtest.Eventually(t, patience, func() error {
			if text, _ := os.ReadFile(out.Name()); strings.Count(string(text), " info  Keelson ") != want {
				return fmt.Errorf("it printed %s", text)
			}
			return nil
		})
	}
	boots(1)
	n.On(t)
	boots(2)
	if err := following.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := following.Wait(); err != nil {
		t.Error(err)
	}
	n.AwaitReady(t)
}
