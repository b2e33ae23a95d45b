package namespaces

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/namespaces"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A podHost is a cluster of one node, which runs the pods of base.yaml.
type podHost struct {
	rig.Cluster
	// web is the URL of the Service "web", at its NodePort.
	web string
	// kubeconfig is a file from the first boot.
	kubeconfig string
}

func TestALoneNodeRunsPods(t *testing.T) {
	t.Parallel()
	n := &podHost{Cluster: rig.New(t, localcluster.Namespaces)}
	n.Run(t, n.Up()...)
	n.web = n.NodePortURL(t, rig.Node, 30080)
	n.kubeconfig = n.Kubeconfig(t, "--ttl=1d")
	n.AllowPrivileges(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "IsReadyWithNoRegistry", Run: n.isReadyWithNoRegistry},
		{Name: "RunsPulledAndImportedImages", Run: n.runsPulledAndImportedImages},
		{Name: "TheDefaultPodNetworkSuitsTheKernel", Run: n.theDefaultPodNetworkSuitsTheKernel},
		{Name: "KeepsAnImportedImageUntilItIsRemoved", Run: n.keepsAnImportedImageUntilItIsRemoved},
		{Name: "ComponentsShareAProcess", Run: n.componentsShareAProcess},
		{Name: "KubectlReachesIntoPods", Run: n.kubectlReachesIntoPods},
		{Name: "PodsGetTheirSecrets", Run: n.podsGetTheirSecrets},
		{Name: "PodsResolveWhatChartsExpect", Run: n.podsResolveWhatChartsExpect},
		{Name: "PodsAreConfined", Run: n.podsAreConfined},
		{Name: "AJobRunsToItsEnd", Run: n.aJobRunsToItsEnd},
		{Name: "APodInTheNodesPIDsLeavesNoProcess", Run: n.aPodInTheNodesPIDsLeavesNoProcess},
		{Name: "WebhookGuardsACustomResource", Run: func(t *testing.T) { n.CheckWebhook(t) }},
		{Name: "StrangersGetNothing", Run: n.strangersGetNothing},
		{Name: "AClaimIsBoundAndGrown", Run: n.aClaimIsBoundAndGrown},
		{Name: "DebugsTheHost", Run: n.debugsTheHost},
		{Name: "RecoversFromKillsAndLostLeases", Run: n.recoversFromKillsAndLostLeases},
		{Name: "SurvivesAReboot", Run: n.survivesAReboot},
		{Name: "SurvivesACut", Run: n.survivesACut},
		{Name: "DownShutsItDownInOrder", Run: n.downShutsItDownInOrder},
	})
}

// reachWeb goes through the Service's NodePort.
func (n *podHost) reachWeb(t *testing.T, path, want string) error {
	body, err := rig.Get(t.Context(), n.web+path)
	if err == nil && !strings.Contains(body, want) {
		return fmt.Errorf("%s answered %q", path, body)
	}
	return err
}

// awaitWeb waits until the host reaches the Service at its NodePort, and a pod reaches it by name.
func (n *podHost) awaitWeb(t *testing.T) {
	t.Helper()
	graphtest.Eventually(t, n.Patience, func() error { return n.reachWeb(t, "/hostname", "web-") })
	pod := n.Kubectl(t, "get", "pods", "--selector=app=web", "-o", "jsonpath={.items[*].metadata.name}")
	n.AwaitOutput(t, pod, "kubectl", "--kubeconfig", n.kubeconfig, "exec", "client", "--",
		"wget", "-qO-", "http://web/hostname")
}

func (n *podHost) isReadyWithNoRegistry(t *testing.T) {
	status := n.Status(t)
	node := n.Kubectl(t, "get", "node", rig.Node, "-o",
		`jsonpath={..conditions[?(@.type=="Ready")].status} {..osImage}`)
	rig.Equal(t, "the node, as up returns", node, "True Keelson "+status.Version)
	n.Shows(t, "Server Version: "+status.KubernetesVersion+"\n", "kubectl", "version")
	if images := listedImages(t, n.Cluster); !slices.Equal(images, []listedImage{{layout.PauseImage, true}}) {
		t.Errorf("a new node should hold the pinned pause image alone, and holds %v", images)
	}
	n.Refuses(t, "no logs are kept from an earlier boot", "logs", "init", "--previous-boot")
}

func (n *podHost) theDefaultPodNetworkSuitsTheKernel(t *testing.T) {
	mtu := "1500"
	if namespaces.HasWireGuard() {
		mtu = "1440"
	}
	rig.Equal(t, "a pod's MTU", n.Shell(t, "client", "cat /sys/class/net/eth0/mtu"), mtu)
}

func (n *podHost) componentsShareAProcess(t *testing.T) {
	services := n.Services(t)
	for _, name := range []string{
		"ephemeral", "network", "hosts", "consensus", "pki", "containerd",
		"apiserver", "scheduler", "controller-manager", "kubelet", "node-api",
	} {
		rig.Equal(t, name, services[name].State, "running")
	}
	shared := services["apiserver"].PID
	if shared <= 1 {
		t.Fatalf("the apiserver has PID %d", shared)
	}
	for _, name := range []string{"scheduler", "controller-manager", "kubelet"} {
		rig.Equal(t, "the PID of "+name, services[name].PID, shared)
	}
	// Containers must not inherit what an idle process allows its own timers.
	rig.Equal(t, "a pod's timer slack", n.Shell(t, "client", "cat /proc/self/timerslack_ns"), "50000")

	inside := n.Inside(t, rig.Node)
	for _, holder := range []string{"scheduler", "controller-manager", "kubelet", "proxy", "dns"} {
		kubeconfig, err := os.ReadFile(inside.Path(layout.KubeCredentials + "/" + holder + ".kubeconfig.direct"))
		if !strings.Contains(string(kubeconfig), "server: https://keelson-kube-apiserver:6443\n") {
			t.Errorf("the kubeconfig of %s does not name the alias: %v", holder, err)
		}
	}
	hosts := rig.Must[[]byte](t)(os.ReadFile(inside.Path(layout.Hosts)))
	clitest.Mentions(t, string(hosts), "127.0.0.1 localhost keelson-kube-apiserver")
	for _, program := range rig.Must[[]os.DirEntry](t)(os.ReadDir(inside.Path("/usr/bin"))) {
		if strings.HasSuffix(program.Name(), "sh") {
			t.Errorf("the root has a shell: %s", program.Name())
		}
	}
}

func (n *podHost) debugsTheHost(t *testing.T) {
	seen := n.OnNode(t, rig.Node, "hostname; cat /proc/1/comm; ls /host/state/identity.json")
	rig.Equal(t, "what it sees", seen, rig.Node+"\nkeelson-init\n/host/state/identity.json")
	rig.Equal(t, "what it reads", n.With("typed\n").Run(t, "debug", rig.BusyboxImage, "cat"), "typed\n")
	// What the script leaves running must not keep the command from ending.
	_, err := n.Try(t.Context(), "debug", rig.BusyboxImage, "--", "sh", "-c", "sleep 999 & echo complaint >&2; exit 3")
	failure, ok := errors.AsType[*clitest.Failure](err)
	if !ok || failure.Exit.Error() != "exit status 3" || !strings.Contains(failure.Stderr, "complaint") {
		t.Errorf("debug should pass on the script's complaint and status, and gave: %v", err)
	}
	n.Refuses(t, "executable file not found", "debug", rig.BusyboxImage, "absent")
	if left := n.Run(t, "inspect", "mounts"); strings.Contains(left, "debug-") {
		t.Errorf("a container is left:\n%s", left)
	}
	n.Shows(t, "containerd_cri_", "metrics")
}
