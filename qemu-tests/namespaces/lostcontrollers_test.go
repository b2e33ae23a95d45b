package namespaces

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// apiDoors carry each connection to two ports of the worker on, to the apiserver's alias and to its Service.
const apiDoors = `
apiVersion: v1
kind: Pod
metadata: {name: alias}
spec:
  nodeName: worker-1
  hostNetwork: true
  terminationGracePeriodSeconds: 1
  containers:
    - name: door
      image: ` + rig.BusyboxImage + `
      command: [nc, -ll, -p, "8001", -e, nc, keelson-kube-apiserver, "6443"]
---
apiVersion: v1
kind: Pod
metadata: {name: service}
spec:
  nodeName: worker-1
  terminationGracePeriodSeconds: 1
  containers:
    - name: door
      image: ` + rig.BusyboxImage + `
      command: [nc, -ll, -p, "8002", -e, nc, 10.96.0.1, "443"]
      ports: [{containerPort: 8002, hostPort: 8002}]
`

// lastController is the one that moves to another address, and then outlives the others.
const lastController = "controller-2"

// controllersWithPods is a cluster of three controllers and a worker.
type controllersWithPods struct{ rig.Cluster }

func TestLongPodsOutliveTheirControllers(t *testing.T) {
	c := controllersWithPods{rig.New(t, localcluster.Namespaces, "virtualIP: 192.0.2.200")}
	c.Add(t, "firewall: {allow: [{ports: 8001}]}\n")
	c.Run(t, c.Up("--controllers", "3", "--workers", "1")...)
	rig.Equal(t, "the voters", c.Voters(t), "controller-1 controller-2 controller-3")
	c.AllowPrivileges(t)
	c.ImportBusybox(t)
	c.KeepSecret(t)
	c.Apply(t, apiDoors)
	c.AwaitPods(t, "alias", "service")
	clitest.InTurn(t, []clitest.Step{
		{Name: "TheLeaderIsPartitioned", Run: func(t *testing.T) {
			c.loseLeader(t, "partition", func(m *localcluster.Machine) error { return c.Local(t).Partition(m) })
			if err := c.Local(t).Partition(); err != nil {
				t.Fatal(err)
			}
		}},
		{Name: "TheLeadersPowerIsCut", Run: func(t *testing.T) {
			c.loseLeader(t, "cut", (*localcluster.Machine).Cut)
		}},
		{Name: "AllReturnInAnyOrderOneElsewhere", Run: c.allReturnOneElsewhere},
		{Name: "NotEvenForceRestoresABadBackup", Run: c.notEvenForceRestoresABadBackup},
		{Name: "LostQuorumIsRecoveredFrom", Run: c.lostQuorumIsRecoveredFrom},
	})
}

func (c controllersWithPods) loseLeader(t *testing.T, fault string, lose func(*localcluster.Machine) error) {
	// The writers and their bound are those of docs/performance.md.
	const pause, timeout, longestGap = 50 * time.Millisecond, 500 * time.Millisecond, 5 * time.Second
	c.AwaitAllReady(t, 4)
	leader, credential := c.AwaitLeader(t), c.Credential(t)
	writers := map[string]*ledger.Ledger{}
	for way, port := range map[string]int{"a pod on the host's network": 8001, "a pod's Service": 8002} {
		client := ledger.NewClient(credential, timeout, c.NodeDialer(t, rig.Worker, port))
		writers[way] = ledger.Start(t, pause, client.Create)
	}
	awaitWrites := func() {
		for _, w := range writers {
			w.Await(t, c.Patience)
		}
	}
	awaitWrites()
	if err := lose(c.Named(t, leader)); err != nil {
		t.Fatal(err)
	}
	awaitWrites()
	awaitWrites()
	for way, w := range writers {
		gap := w.Close()
		t.Logf("the gap in writes through %s was %s", way, gap)
		if gap > longestGap {
			t.Errorf("that is more than %s", longestGap)
		}
	}

	// The CLI may still take a partitioned controller for a working one.
	survivor := "controller-1"
	if leader == survivor {
		survivor = "controller-2"
	}
	listed := c.Run(t, "--node", survivor, "kubectl", "get", "configmaps", "-o", "json")
	for _, w := range writers {
		w.Check(t, listed)
	}
	schedulePodOn(t, c.Cluster, "after-"+fault, rig.Worker, "--node", survivor)
}

func (c controllersWithPods) allReturnOneElsewhere(t *testing.T) {
	const nodes = "jsonpath={range .items[*]}{.metadata.name} {.metadata.uid} {.spec.podCIDR}\n{end}"
	before := c.Kubectl(t, "get", "nodes", "-o", nodes)
	order := []string{rig.Worker, "controller-3", "controller-2", "controller-1"}
	for _, name := range order {
		c.Run(t, "vm", "cut", name)
	}
	if err := c.Local(t).Move(c.Named(t, lastController), 52); err != nil {
		t.Fatal(err)
	}
	for _, name := range order {
		c.Run(t, "vm", "start", name)
		c.Await(t, "membership is running", "vm", "console", name)
	}
	c.AwaitThreeVoters(t, 4)
	rig.Equal(t, "the Nodes", c.Kubectl(t, "get", "nodes", "-o", nodes), before)
	c.AwaitJSONPath(t, "192.0.2.52", `{.status.addresses[?(@.type=="InternalIP")].address}`, "node", lastController)
	// This takes the kubelet's new certificate.
	c.AwaitOutput(t, "ok", "kubectl", "get", "--raw", "/api/v1/nodes/"+lastController+"/proxy/healthz")

	// The worker's route to that node's pods has followed it.
	const serve = "echo here >/index.html; exec httpd -f -p 8080 -h /"
	c.RunPod(t, rig.Pod{Name: "moved", Node: lastController, Script: serve})
	c.AwaitShell(t, "after-cut", "timeout 10 wget -qO- http://"+c.PodAddresses(t, "moved")[0]+":8080/", "here")
}

func (c controllersWithPods) notEvenForceRestoresABadBackup(t *testing.T) {
	file, stranger := filepath.Join(t.TempDir(), "cluster.backup"), c.CLI
	stranger.Home = t.TempDir()
	stranger.Run(t, "init")
	c.Run(t, "backup", file)
	c.Kubectl(t, "create", "configmap", "later")
	before, whole := currentBootOf(t, c.Cluster, lastController), rig.Must[[]byte](t)(os.ReadFile(file))

	// With --force, nothing but the check of the file stands in the way.
	refuses := func(want string, args ...string) {
		t.Helper()
		c.Refuses(t, want, append([]string{"--node", lastController, "restore", "--yes"}, args...)...)
	}
	refuses("truncated or has been altered", "--force", rig.File(t, "short", string(whole[:len(whole)-1000])))
	refuses("another recovery key", "--force", file, "--key", state.Home(stranger.Home).RecoveryFile())
	refuses("still runs", file)
	rig.Equal(t, "the boot", currentBootOf(t, c.Cluster, lastController), before)
	c.Run(t, "--node", lastController, "kubectl", "get", "configmap", "later")
	c.AwaitThreeVoters(t, 4)
}

func (c controllersWithPods) lostQuorumIsRecoveredFrom(t *testing.T) {
	// The pod is watched without a quorum for longer than every lease lasts.
	const outage = 2 * time.Minute
	pod := startLastingPod(t, c.Cluster, lastController)
	defer rig.Throughout(t, "the Service", pod.byAddress)()
	stopLookups := rig.Throughout(t, "the Service, by name", pod.byName)
	for _, name := range []string{"controller-1", "controller-3"} {
		c.Run(t, "vm", "delete", name, "--yes")
	}
	lostQuorum := func(s clitest.Status) bool { return s.HasProblem("no quorum") }
	clitest.AwaitRow(t, c.CLI, lostQuorum, "--node", lastController, "status")
	time.Sleep(outage)
	stopLookups() // the recovery restarts the survivor's kubernetes process, and DNS with it

	said, err := c.Command(t.Context(), "recover", "quorum", "--yes").CombinedOutput()
	if err != nil || !strings.Contains(string(said), "Any later write is lost") {
		t.Fatalf("%v: %s", err, said)
	}
	rig.Equal(t, "the voters", c.Voters(t), lastController)
	c.Shows(t, "-recovery-", "--node", lastController, "backups", "list")
	c.HasSecret(t)
	pod.checkCalledFrom(t, lastController)
}
