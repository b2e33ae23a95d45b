package namespaces

import (
	"strings"
	"syscall"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/workload/containerd"
)

// callsWebByName has the web pod look its own Service up, and call it.
func (n *podHost) callsWebByName(t *testing.T) error {
	return n.reachWeb(t, "/dial?protocol=http&host=web&port=80&request=hostname", `"responses":["web-`)
}

func (n *podHost) recoversFromKillsAndLostLeases(t *testing.T) {
	containers := func() string {
		return n.Kubectl(t, "get", "pods", "-o", "jsonpath={range ..containerStatuses[*]}"+
			"{.name} {.containerID} {.restartCount} {.state.running.startedAt}\n{end}")
	}
	before, pid := containers(), n.Services(t)["kubernetes"].PID
	clitest.Mentions(t, before, "client containerd://")
	defer rig.Throughout(t, "Service traffic", func() error { return n.reachWeb(t, "/hostname", "web-") })()
	defer rig.Throughout(t, "the node API", func() error {
		_, err := n.Try(t.Context(), "status")
		return err
	})()

	stopLookups := rig.Throughout(t, "DNS", func() error { return n.callsWebByName(t) })
	n.killAndAwait(t, "consensus", "consensus")
	n.AwaitReady(t)
	n.killAndAwait(t, "containerd", containerd.ProcessName)
	n.AwaitReady(t)
	n.loseLease(t, "scheduler")
	n.loseLease(t, "controller-manager")
	stopLookups()
	rig.Equal(t, "the kubernetes process", n.Services(t)["kubernetes"].PID, pid)
	n.checkOnlyLeaseHoldersRestarted(t)

	n.dnsReturnsBeforeTheAPIServer(t)

	// A new pod needs every component, and by then the kubelet has reported on the old ones.
	n.Kubectl(t, "run", "after", "--image="+rig.BusyboxImage, "--restart=Never", "--", "sleep", "0")
	n.AwaitJSONPath(t, "Succeeded", "{.status.phase}", "pod", "after")
	n.Kubectl(t, "delete", "pod", "after")
	rig.Equal(t, "the containers", containers(), before)
}

func (n *podHost) checkOnlyLeaseHoldersRestarted(t *testing.T) {
	t.Helper()
	services, log := n.Services(t), n.Run(t, "logs", "init")
	restarts := map[string]int{
		"apiserver":          0,
		"kubelet":            0,
		"proxy":              0,
		"dns":                0,
		"scheduler":          1,
		"controller-manager": 1,
	}
	for name, want := range restarts {
		// A node that is starved of CPU may also miss a renewal, and is then right to end the term.
		missed := strings.Count(log, name+" failed: could not renew the lease")
		if got := services[name].Restarts; got < want || got > want+missed {
			t.Errorf("%s has restarted %d times, %d of them for a missed renewal; want %d", name, got, missed, want)
		}
	}
}

// dnsReturnsBeforeTheAPIServer kills the process of both. While etcd is frozen, no apiserver can start.
func (n *podHost) dnsReturnsBeforeTheAPIServer(t *testing.T) {
	t.Helper()
	node, before := n.Inside(t, rig.Node), n.Services(t)["kubernetes"]
	node.Signal(t, "consensus", syscall.SIGSTOP)
	node.Signal(t, "kubernetes", syscall.SIGKILL)
	after := n.AwaitService(t, "kubernetes", func(s clitest.Service) bool { return s.PID != 0 && s.PID != before.PID })
	clitest.Mentions(t, after.LastError, "killed by SIGKILL")
	graphtest.Eventually(t, n.Patience, func() error { return n.callsWebByName(t) })
	if apiserver := n.Services(t)["apiserver"]; apiserver.State == "running" {
		t.Errorf("DNS did not answer before the apiserver was back: %+v", apiserver)
	}
	node.Signal(t, "consensus", syscall.SIGCONT)
	n.AwaitReady(t)
}

// killAndAwait kills a service's process, and waits until the service runs again.
func (n *podHost) killAndAwait(t *testing.T, service, process string) {
	t.Helper()
	before := n.Services(t)[service]
	n.Inside(t, rig.Node).Signal(t, process, syscall.SIGKILL)
	after := n.AwaitService(t, service, func(s clitest.Service) bool {
		return s.Restarts > before.Restarts && s.State == "running"
	})
	clitest.Mentions(t, after.LastError, "killed by SIGKILL")
	n.Shows(t, after.LastError, "services")
}

// loseLease gives a component's lease away, and waits until the component has won it back.
func (n *podHost) loseLease(t *testing.T, service string) {
	t.Helper()
	before := n.Services(t)[service].Restarts
	n.TakeLease(t, "kube-"+service, 15)
	after := n.AwaitService(t, service, func(s clitest.Service) bool { return s.Restarts > before })
	clitest.Mentions(t, after.LastError, "lease kube-system/kube-"+service)
	n.Await(t, rig.Node, "kubectl", "-n", "kube-system", "get", "lease", "kube-"+service,
		"-o", "jsonpath={.spec.holderIdentity}")
	n.AwaitService(t, service, func(s clitest.Service) bool { return s.State == "running" && s.Detail == "" })
}
