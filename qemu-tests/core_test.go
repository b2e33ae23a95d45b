//go:build qemu

// Package qemutests boots the image that users get, through UEFI, and drives it
// with the CLI alone. "make test" runs the tests whose names begin with TestCore.
package qemutests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/localcluster/qemu"
	"github.com/keelson-os/keelson/qemu-tests/faults"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// node is a running cluster: of one, unless the scenario adds more.
type node struct {
	rig.Cluster
	// web is the URL of the Service "web", at its NodePort.
	web string
	// kubeconfig is a file from the first boot.
	kubeconfig string
	// disks are by their machines' names, in a scenario whose power cuts lose what was not flushed.
	disks map[string]*faults.Disk
}

// A boot is dear, so these checks share one. Each builds on those before it.
func TestCoreNode(t *testing.T) {
	n := &node{Cluster: rig.New(t, localcluster.QEMU)}
	n.disks = faults.ServeDisks(t, n.Home, rig.Node)
	n.Run(t, n.Up()...)
	n.web = "http://" + clitest.Rows[struct{ NodePorts string }](t, n.CLI, "vm", "list")[0].NodePorts + ":30080"
	n.kubeconfig = n.Kubeconfig(t, "--ttl=1d")
	n.allowPrivileges(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "IsReadyWithNoRegistry", Run: n.isReadyWithNoRegistry},
		{Name: "RunsPulledAndImportedImages", Run: n.runsPulledAndImportedImages},
		{Name: "KeepsAnImportedImageUntilItIsRemoved", Run: n.keepsAnImportedImageUntilItIsRemoved},
		{Name: "ComponentsShareAProcess", Run: n.componentsShareAProcess},
		{Name: "KubectlReachesIntoPods", Run: n.kubectlReachesIntoPods},
		{Name: "PodsGetTheirSecrets", Run: n.podsGetTheirSecrets},
		{Name: "PodsAreConfined", Run: n.podsAreConfined},
		{Name: "WebhookGuardsACustomResource", Run: n.webhookGuardsACustomResource},
		{Name: "StrangersGetNothing", Run: n.strangersGetNothing},
		{Name: "AClaimIsFilledAndGrown", Run: n.aClaimIsFilledAndGrown},
		{Name: "DebugsTheHost", Run: n.debugsTheHost},
		{Name: "TakesBackups", Run: n.takesBackups},
		{Name: "HotPluggedCardComesUp", Run: n.hotPluggedCardComesUp},
		{Name: "RecoversFromKillsAndLostLeases", Run: n.recoversFromKillsAndLostLeases},
		{Name: "SurvivesAReboot", Run: n.survivesAReboot},
		{Name: "SurvivesAPowerCut", Run: n.survivesAPowerCut},
		{Name: "PowerButtonTurnsItOff", Run: n.powerButtonTurnsItOff},
	})
}

func (n *node) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return n.Run(t, append([]string{"kubectl"}, args...)...)
}

// allowPrivileges is for the pods through which tests look at a node.
func (n *node) allowPrivileges(t *testing.T) {
	n.kubectl(t, "label", "namespace", "default", "pod-security.kubernetes.io/enforce=privileged", "pod-security.kubernetes.io/warn=privileged")
}

// shell runs a script in a pod.
func (n *node) shell(t *testing.T, pod, script string) string {
	t.Helper()
	return strings.TrimSpace(n.kubectl(t, "exec", pod, "--", "sh", "-c", script))
}

func (n *node) awaitPods(t *testing.T, pods ...string) {
	t.Helper()
	for _, pod := range pods {
		n.Await(t, "True", "kubectl", "get", "pod", pod, "-o", `jsonpath={..conditions[?(@.type=="Ready")].status}`)
	}
}

// reachWeb goes through the Service's NodePort.
func (n *node) reachWeb(t *testing.T, path, want string) error {
	body, err := rig.Get(t.Context(), n.web+path)
	if err == nil && !strings.Contains(body, want) {
		err = fmt.Errorf("%s answered %q", path, body)
	}
	return err
}

func (n *node) awaitWeb(t *testing.T) {
	t.Helper()
	graphtest.Eventually(t, n.Patience, func() error { return n.reachWeb(t, "/hostname", "web-") })
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (n *node) isReadyWithNoRegistry(t *testing.T) {
	status := n.Status(t)
	n.Shows(t, "True Keelson "+status.Version, "kubectl", "get", "node", rig.Node, "-o", `jsonpath={..conditions[?(@.type=="Ready")].status} {..osImage}`)
	n.Shows(t, "Server Version: "+status.KubernetesVersion+"\n", "kubectl", "version")
	type image struct {
		Name   string
		Pinned bool
	}
	if images := clitest.Rows[image](t, n.CLI, "images", "list"); !slices.Equal(images, []image{{"keelson.internal/pause:1", true}}) {
		t.Errorf("a new node should hold the pinned pause image alone, and holds %v", images)
	}
	n.Shows(t, "Linux version 6.12.", "logs", "kernel")
	n.Refuses(t, "no logs are kept from an earlier boot", "logs", "kernel", "--previous-boot")
}

func (n *node) componentsShareAProcess(t *testing.T) {
	services := n.Services(t)
	for name := range strings.FieldsSeq("ephemeral network hosts consensus pki containerd apiserver scheduler controller-manager kubelet node-api") {
		equal(t, name, services[name].State, "running")
	}
	shared := services["apiserver"].PID
	if shared <= 1 {
		t.Fatalf("the apiserver has PID %d", shared)
	}
	for _, name := range []string{"scheduler", "controller-manager", "kubelet"} {
		equal(t, "the PID of "+name, services[name].PID, shared)
	}
	for service, cgroup := range map[string]string{"apiserver": "kubernetes", "consensus": "consensus", "containerd": "runtime"} {
		if got := n.shell(t, "probe", fmt.Sprintf("cat /proc/%d/cgroup", services[service].PID)); !strings.HasSuffix(got, "/keelson/"+cgroup) {
			t.Errorf("%s is in the cgroup %q", service, got)
		}
	}
	// Containers must not inherit what an idle process allows its own timers.
	equal(t, "a pod's timer slack", n.shell(t, "client", "cat /proc/self/timerslack_ns"), "50000")
	servers := n.shell(t, "probe", "cd /proc/1/root/run/keelson/kubernetes; grep server: *.kubeconfig.direct")
	for _, holder := range []string{"scheduler", "controller-manager", "kubelet", "proxy", "dns"} {
		if !strings.Contains(servers, holder+".kubeconfig.direct:    server: https://keelson-kube-apiserver:6443") {
			t.Errorf("the kubeconfig of %s does not name the alias:\n%s", holder, servers)
		}
	}
	n.Shows(t, "127.0.0.1 localhost keelson-kube-apiserver", "kubectl", "exec", "probe", "--", "cat", "/proc/1/root/run/keelson/etc/hosts")
	if programs := strings.Fields(n.shell(t, "probe", "ls /proc/1/root/usr/bin")); slices.ContainsFunc(programs, func(p string) bool { return strings.HasSuffix(p, "sh") }) {
		t.Errorf("the root has a shell: %v", programs)
	}
}

func (n *node) hotPluggedCardComesUp(t *testing.T) {
	const loaded = "grep -c ^e1000e /proc/modules; true"
	equal(t, "drivers before", n.shell(t, "probe", loaded), "0")
	if err := qemu.Monitor(t.Context(), n.Machine(t).Hardware(), "device_add", map[string]string{"driver": "e1000e", "bus": "spare", "id": "card", "romfile": ""}); err != nil {
		t.Fatal(err)
	}
	n.Await(t, "0x1003", "kubectl", "exec", "probe", "--", "cat", "/sys/class/net/eth1/flags") // up, broadcast, multicast
	equal(t, "drivers after", n.shell(t, "probe", loaded), "1")
}
