//go:build qemu

package qemutests

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// Each connection to these ports of the worker is carried on, by a pod, to the alias and to the "kubernetes" Service.
const doors = `{"apiVersion": "v1", "kind": "List", "items": [
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "alias"}, "spec": {"nodeName": "worker-1", "hostNetwork": true, "terminationGracePeriodSeconds": 1, "containers": [
  {"name": "door", "image": "imported.test/busybox:1", "command": ["nc", "-ll", "-p", "8001", "-e", "nc", "keelson-kube-apiserver", "6443"]}]}},
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "service"}, "spec": {"nodeName": "worker-1", "terminationGracePeriodSeconds": 1, "containers": [
  {"name": "door", "image": "imported.test/busybox:1", "command": ["nc", "-ll", "-p", "8002", "-e", "nc", "10.96.0.1", "443"], "ports": [{"containerPort": 8002, "hostPort": 8002}]}]}}]}`

func TestThreeControllers(t *testing.T) {
	n := &node{Cluster: rig.New(t, localcluster.QEMU, "virtualIP: 192.0.2.200")}
	n.Patience = 15 * time.Minute
	n.Add(t, "firewall: {allow: [{ports: 8001}]}\n")
	n.Run(t, n.Up("--controllers", "3", "--workers", "1")...)
	n.allowPrivileges(t)
	equal(t, "the voters", n.Voters(t), "controller-1 controller-2 controller-3")
	n.Run(t, "--node", worker, "images", "import", rig.Archive(t, rig.Busybox(t), "imported.test/busybox:1"))
	n.With(doors).Await(t, "created", "kubectl", "create", "--validate=false", "-f", "-")
	n.awaitPods(t, "alias", "service")
	clitest.InTurn(t, []clitest.Step{
		{Name: "TheLeaderIsPartitioned", Run: func(t *testing.T) {
			n.loseLeader(t, "partition", func(leader string) error { return n.Local(t).Partition(n.Named(t, leader)) })
			if err := n.Local(t).Partition(); err != nil {
				t.Fatal(err)
			}
		}},
		{Name: "TheLeadersPowerIsCut", Run: func(t *testing.T) {
			n.loseLeader(t, "cut", func(leader string) error { return n.Named(t, leader).Cut() })
		}},
		{Name: "AllReturnInAnyOrderOneElsewhere", Run: n.allReturnOneElsewhere},
	})
}

func (n *node) loseLeader(t *testing.T, fault string, lose func(leader string) error) {
	n.AwaitAllReady(t, 4)
	leader, credential, at := n.AwaitLeader(t), n.Credential(t), n.Named(t, worker).Host.Addr().String()
	writers, clients := map[string]*ledger.Ledger{}, map[string]*ledger.Client{}
	for way, address := range map[string]string{"a worker's proxy": at + ":8001", "a pod's Service": at + ":8002", "the virtual IP": "192.0.2.200:6443"} {
		clients[way] = ledger.NewClient(credential, 5*time.Second, n.Dialer(t, address))
		writers[way] = ledger.Start(t, time.Second, clients[way].Create)
	}
	await := func() {
		for _, w := range writers {
			w.Await(t, n.Patience)
		}
	}
	await()
	if err := lose(leader); err != nil {
		t.Fatal(err)
	}
	await()
	await()
	for way, w := range writers {
		t.Logf("the gap in writes through %s was %.1f s", way, w.Close().Seconds())
	}
	// The CLI may still take a partitioned controller for a working one.
	survivor := map[bool]string{true: "controller-2", false: "controller-1"}[leader == "controller-1"]
	listed := n.Run(t, "--node", survivor, "kubectl", "get", "configmaps", "-o", "json")
	for _, w := range writers {
		w.Check(t, listed)
	}
	n.Await(t, "created", "--node", survivor, "kubectl", "run", "after-"+fault, "--image=keelson.internal/pause:1", `--overrides={"spec":{"nodeSelector":{"kubernetes.io/hostname":"worker-1"}}}`)
	n.Await(t, "Running", "--node", survivor, "kubectl", "get", "pod", "after-"+fault)
}

func (n *node) allReturnOneElsewhere(t *testing.T) {
	const nodes = "jsonpath={range .items[*]}{.metadata.name} {.metadata.uid} {.spec.podCIDR}\n{end}"
	before := n.kubectl(t, "get", "nodes", "-o", nodes)
	order := []string{worker, "controller-3", "controller-2", "controller-1"}
	for _, name := range order {
		n.Run(t, "vm", "cut", name)
	}
	if err := n.Local(t).Move(n.Named(t, "controller-2"), 52); err != nil {
		t.Fatal(err)
	}
	for _, name := range order {
		n.Run(t, "vm", "start", name)
		n.Await(t, "membership is running", "vm", "console", name)
	}
	n.AwaitAllReady(t, 4)
	equal(t, "the Nodes", n.kubectl(t, "get", "nodes", "-o", nodes), before)
	equal(t, "the voters", n.Voters(t), "controller-1 controller-2 controller-3")
	n.Await(t, "192.0.2.52", "kubectl", "get", "node", "controller-2", "-o", "wide")
	// This takes the kubelet's new certificate, and the apiserver's below.
	n.Await(t, "ok", "kubectl", "get", "--raw", "/api/v1/nodes/controller-2/proxy/healthz")
	credential := n.Credential(t)
	credential.ServerName = "192.0.2.52"
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if _, err := ledger.NewClient(credential, time.Minute, n.Dialer(t, "192.0.2.52:6443")).Call(ctx, http.MethodGet, "/readyz", ""); err != nil {
		t.Error(err)
	}
}

func TestFromOneControllerToThreeAndBack(t *testing.T) {
	n := &node{Cluster: rig.New(t, localcluster.QEMU)}
	n.Patience = 15 * time.Minute
	n.Run(t, n.Up("--workers", "1")...)
	n.kubectl(t, "create", "configmap", "from-the-start")
	clitest.InTurn(t, []clitest.Step{
		{Name: "OneIsPromotedAndOneJoins", Run: func(t *testing.T) {
			n.Run(t, "nodes", "roles", worker, "controller", "worker")
			n.Run(t, n.Up("--controllers", "2")...)
			equal(t, "the voters", n.Voters(t), "controller-1 controller-2 worker-1")
			n.Await(t, " control-plane,worker ", "kubectl", "get", "node", worker)
		}},
		{Name: "ADeadControllerIsReplaced", Run: func(t *testing.T) {
			uid := n.kubectl(t, "get", "node", "controller-2", "-o", "jsonpath={.metadata.uid}")
			n.Run(t, "vm", "delete", "controller-2", "--yes")
			n.Await(t, "disconnected", "nodes", "list")
			n.Refuses(t, "etcd would lose its quorum", "--node", worker, "reboot")
			n.Run(t, "nodes", "remove", "controller-2", "--yes")
			n.Run(t, n.Up("--controllers", "2")...)
			equal(t, "the voters", n.Voters(t), "controller-1 controller-2 worker-1")
			if n.kubectl(t, "get", "node", "controller-2", "-o", "jsonpath={.metadata.uid}") == uid {
				t.Error("the new machine has the old one's Node")
			}
		}},
		{Name: "BackToOne", Run: func(t *testing.T) {
			n.Run(t, "nodes", "remove", "controller-2", "--yes")
			n.Run(t, "vm", "delete", "controller-2", "--yes")
			n.Run(t, "nodes", "roles", "controller-1", "worker")
			equal(t, "the voters", n.Voters(t), worker)
			n.kubectl(t, "get", "configmap", "from-the-start")
		}},
		{Name: "AControllerAloneRunsNoPods", Run: n.aControllerAloneRunsNoPods},
		{Name: "RebootsDrainAndRoll", Run: func(t *testing.T) {
			before := n.kubectl(t, "get", "pods", "-o", "name")
			n.Run(t, "reboot", "--all")
			n.Await(t, "1/1", "kubectl", "get", "deployment", "idle")
			if n.kubectl(t, "get", "pods", "-o", "name") == before {
				t.Errorf("%s was not evicted", before)
			}
			n.Await(t, "[]", "kubectl", "get", "nodes", "-o", "jsonpath=[{..unschedulable}]")
		}},
	})
}

// The node called worker-1 is the controller by now.
func (n *node) aControllerAloneRunsNoPods(t *testing.T) {
	n.kubectl(t, "cordon", rig.Node)
	n.kubectl(t, "create", "deployment", "idle", "--image=keelson.internal/pause:1")
	where := []string{"kubectl", "get", "pods", "-o", `jsonpath={range .items[?(@.status.phase=="Running")]}[{.spec.nodeName}]{end}`}
	n.Await(t, "["+worker+"]", where...)
	n.kubectl(t, "uncordon", rig.Node)
	n.Run(t, "nodes", "roles", worker, "controller", "--yes")
	n.Await(t, "["+rig.Node+"]", where...)
	equal(t, "the pods' nodes", n.Run(t, where...), fmt.Sprintf("[%s]", rig.Node))

	// Its apiserver reaches a Service's pod on the other node, as it does a webhook or an aggregated API.
	n.Run(t, "--node", rig.Node, "images", "import", rig.Archive(t, rig.Agnhost(t), rig.Registry+"/agnhost:1"))
	n.webhookGuardsACustomResource(t)
	if pods := n.kubectl(t, "get", "pods", "-o", "wide"); strings.Contains(pods, worker) {
		t.Errorf("a pod is on the controller:\n%s", pods)
	}
}
