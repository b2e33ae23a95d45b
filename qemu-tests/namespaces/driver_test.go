package namespaces

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A listedMachine is a row of "keelson vm list".
type listedMachine struct {
	Name, State, Address string
	Isolated             bool
}

// The driver's own promises share a cluster with the checks of the pod network.
func TestTwoNodesInNamespaces(t *testing.T) {
	t.Parallel()
	host := lookAtHost(t)
	p := podPair{rig.New(t, localcluster.Namespaces,
		"podNetwork: routed", // the host's kernel may or may not have WireGuard
		`podCIDRs: [10.244.0.0/16, "fd00:10::/48"]`,
		`serviceCIDRs: [10.96.0.0/16, "fd00:96::/112"]`,
		`loadBalancerCIDRs: [192.0.2.208/28, "2001:db8::100/120"]`)}
	clitest.InTurn(t, []clitest.Step{
		{Name: "TheEnvironmentChoosesTheDriver", Run: p.theEnvironmentChoosesTheDriver},
		{Name: "UpAddsAWorker", Run: p.upAddsAWorker},
		{Name: "StatusNamesWhatIsNotInForce", Run: p.statusNamesWhatIsNotInForce},
		{Name: "WhatCannotWorkIsRefused", Run: p.whatCannotWorkIsRefused},
		{Name: "PodsTalkInBothFamilies", Run: p.podsTalkInBothFamilies},
		{Name: "PoliciesBlockWhatTheyShould", Run: p.policiesBlockWhatTheyShould},
		{Name: "AServiceIsReachedOnTheOtherNode", Run: p.aServiceIsReachedOnTheOtherNode},
		{Name: "NoProcessIsTheHostsRoot", Run: p.noProcessIsTheHostsRoot},
		{Name: "TheHostIsAsBeforeWhileItRuns", Run: host.checkUnchanged},
		{Name: "ALoadBalancerOutlivesItsNode", Run: p.aLoadBalancerOutlivesItsNode},
		{Name: "TheServiceIsBackAfterCutAndStart", Run: p.theServiceIsBackAfterCutAndStart},
		{Name: "StateAndAVolumeSurviveDown", Run: p.stateAndAVolumeSurviveDown},
		{Name: "AMachineIsDeleted", Run: p.aMachineIsDeleted},
		{Name: "DeletingLeavesNothing", Run: p.deletingLeavesNothing},
		{Name: "TheHostIsAsBeforeAfterwards", Run: host.checkUnchanged},
	})
}

// withDriverVariable runs a command with $KEELSON_DRIVER set, and returns all that it prints.
func (p podPair) withDriverVariable(t *testing.T, value string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), p.Patience)
	defer cancel()
	cmd := p.Command(ctx, args...)
	cmd.Env = append(cmd.Env, "KEELSON_DRIVER="+value)
	// As a script's lock or pipe would be, this is open in the command. Nothing that the command starts may keep it.
	ours, theirs, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer ours.Close()
	cmd.ExtraFiles = []*os.File{nil, nil, nil, theirs}
	said, err := cmd.CombinedOutput()
	theirs.Close()
	defer context.AfterFunc(ctx, func() { ours.Close() })()
	if _, err := io.ReadAll(ours); err != nil {
		t.Errorf("a process still holds a file that keelson %s had inherited", args[0])
	}
	return string(said), err
}

func (p podPair) theEnvironmentChoosesTheDriver(t *testing.T) {
	up := slices.DeleteFunc(p.Up(), func(arg string) bool { return arg == "--driver" || arg == string(p.Driver) })
	said, err := p.withDriverVariable(t, "docker", up...)
	if err == nil {
		t.Fatalf("up took a driver that does not exist: %s", said)
	}
	clitest.Mentions(t, said, `there is no driver "docker"`)

	if said, err := p.withDriverVariable(t, "namespaces", up...); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	rig.Equal(t, "the cluster's driver", p.Local(t).Driver, localcluster.Namespaces)

	// It is only a default for new clusters.
	if said, err := p.withDriverVariable(t, "qemu", "up"); err != nil {
		t.Errorf("the variable stands in the way of a cluster that exists: %v: %s", err, said)
	}
}

// checkMachines compares "vm list" with the states of the controller and, if there is one, the worker.
func (p podPair) checkMachines(t *testing.T, states ...string) {
	t.Helper()
	want := []listedMachine{
		{Name: rig.Node, Address: "192.0.2.10", Isolated: true},
		{Name: rig.Worker, Address: "192.0.2.11", Isolated: true},
	}[:len(states)]
	for i, state := range states {
		want[i].State = state
	}
	if got := clitest.Rows[listedMachine](t, p.CLI, "vm", "list"); !slices.Equal(got, want) {
		t.Errorf("the machines are %+v, and should be %+v", got, want)
	}
}

func (p podPair) upAddsAWorker(t *testing.T) {
	p.StartPair(t)
	p.checkMachines(t, "running", "running")
	for _, name := range []string{rig.Node, rig.Worker} {
		p.Shows(t, "identity is running: "+name, "vm", "console", name)
	}
}

func (p podPair) statusNamesWhatIsNotInForce(t *testing.T) {
	want := []string{"resource limits", "quotas", "encryption", "updates"}
	nodes := clitest.Rows[struct{ NotInForce []string }](t, p.CLI, "status")
	rig.Equal(t, "the nodes", len(nodes), 2)
	for _, node := range nodes {
		for _, what := range want {
			if !slices.Contains(node.NotInForce, what) {
				t.Errorf("%q is not among %q", what, node.NotInForce)
			}
		}
	}
	clitest.Mentions(t, p.Run(t, "status"), want...)
}

func (p podPair) whatCannotWorkIsRefused(t *testing.T) {
	boots := func() (ids []string) {
		for _, node := range clitest.Rows[clitest.Status](t, p.CLI, "status") {
			ids = append(ids, node.BootID)
		}
		return ids
	}
	before := boots()
	for _, args := range [][]string{
		{"upgrade", rig.Out(builder.UpdateFile)},
		{"rollback"},
		{"--node", rig.Worker, "reset", "--yes"},
		{"up", "--memory", "1024"},
		{"up", "--worker-memory", "1024"},
		{"up", "--clock", "2030-01-01T00:00:00"},
		{"up", "--driver", "qemu"},
	} {
		p.Refuses(t, "namespaces", args...)
	}
	rig.Equal(t, "the cluster's driver", p.Local(t).Driver, localcluster.Namespaces)
	rig.Equal(t, "the disks", len(clitest.Rows[struct{}](t, p.CLI, "--node", rig.Node, "disks")), 0)
	p.AwaitAllReady(t, 2)
	if after := boots(); !slices.Equal(after, before) {
		t.Errorf("the boots were %v, and are %v", before, after)
	}
	rig.Equal(t, "cordoned nodes", p.Kubectl(t, "get", "nodes", "-o", "jsonpath={..unschedulable}"), "")
}

// awaitFarService waits until a pod of the controller reaches the worker's Service by name,
// and the host reaches it at the NodePort of each node.
func (p podPair) awaitFarService(t *testing.T) {
	t.Helper()
	p.AwaitShell(t, "left", "timeout 5 wget -qO- http://far/ | grep -c plaintext", "10000")
	for _, name := range []string{rig.Node, rig.Worker} {
		p.AwaitPageAt(t, p.NodePortURL(t, name, 30080))
	}
}

func (p podPair) aServiceIsReachedOnTheOtherNode(t *testing.T) {
	p.Apply(t, `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "far"}, "spec": {"type": "NodePort",
		"selector": {"app": "right"}, "ports": [{"port": 80, "targetPort": "http", "nodePort": 30080}]}}`)
	p.awaitFarService(t)
}

// theServiceIsBackAfterCutAndStart begins with the worker cut.
func (p podPair) theServiceIsBackAfterCutAndStart(t *testing.T) {
	p.checkMachines(t, "running", "off")
	p.AwaitReach(t, "left", map[string]bool{"far:80": false, "web:80": true})
	p.Run(t, "vm", "start", rig.Worker)
	p.awaitFarService(t)
	p.AwaitAllReady(t, 2)
}

func (p podPair) stateAndAVolumeSurviveDown(t *testing.T) {
	p.KeepSecret(t)
	p.Claim(t, "notes", "8Mi", "")
	p.RunPod(t, rig.Pod{Name: "notes", Claim: "notes"})
	p.Shell(t, "notes", "echo kept >/data/note")
	const identities = "jsonpath={..uid} {..machineID}"
	before := p.Kubectl(t, "get", "nodes", "-o", identities)

	processes := watchProcesses(t, p.Cluster, rig.Node, rig.Worker)
	p.Run(t, "down")
	p.checkMachines(t, "off", "off")
	processes.checkEnded(t)

	p.Run(t, "up")
	p.checkMachines(t, "running", "running")
	rig.Equal(t, "the nodes", p.Kubectl(t, "get", "nodes", "-o", identities), before)
	p.HasSecret(t)
	p.AwaitShell(t, "notes", "cat /data/note", "kept")
	p.awaitFarService(t)
}

func (p podPair) aMachineIsDeleted(t *testing.T) {
	directory := p.Named(t, rig.Worker).Hardware().Dir
	processes := watchProcesses(t, p.Cluster, rig.Worker)
	p.Refuses(t, "pass --yes", "vm", "delete", rig.Worker)
	p.checkMachines(t, "running", "running")

	p.Run(t, "vm", "delete", rig.Worker, "--yes")
	p.checkMachines(t, "running")
	processes.checkEnded(t)
	if _, err := os.Lstat(directory); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is left: %v", directory, err)
	}
	p.AwaitNodeReady(t, rig.Node)
}

func (p podPair) deletingLeavesNothing(t *testing.T) {
	processes := watchProcesses(t, p.Cluster, rig.Node)
	processes.add(t, networkProcess(t, p.Home))
	p.Run(t, "down", "--delete", "--yes")
	processes.checkEnded(t)
	checkOnlyTheOwnersFilesAreLeft(t, p.Home)
}
