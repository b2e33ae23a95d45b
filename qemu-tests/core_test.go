//go:build qemu

// Package qemutests boots the image that users get, through UEFI, and drives it with the CLI alone. It holds what
// needs firmware, the image's kernel, disks, quotas or cgroups; package namespaces has the rest.
// "make test" runs the tests whose names begin with TestCore.
package qemutests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/qemu"
	"github.com/keelson-os/keelson/qemu-tests/faults"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// node is a running cluster: of one, unless the scenario adds more.
type node struct {
	rig.Cluster
	// disks are by their machines' names, in a scenario whose power cuts lose what was not flushed.
	disks map[string]*faults.Disk
	// agentWrote is what the pod of host-paths.yaml wrote before the reboot.
	agentWrote string
}

// A boot is dear, so these checks share one cluster. Each builds on those before it.
func TestCoreNode(t *testing.T) {
	n := &node{Cluster: rig.New(t, localcluster.QEMU,
		`podCIDRs: [10.244.0.0/16, "fd00:10::/48"]`, `serviceCIDRs: [10.96.0.0/16, "fd00:96::/112"]`)}
	n.Patience *= 2 // "make test" boots these two beside a dozen nodes in namespaces, which leave them little CPU
	n.disks = faults.ServeDisks(t, n.Home, rig.Node, rig.Worker)
	n.Run(t, n.Up("--workers", "1")...)
	n.AllowPrivileges(t)
	n.Run(t, "images", "import", rig.Archive(t, rig.WithEscape(t, rig.Busybox(t)), rig.BusyboxImage))
	n.ApplyTestdata(t, "machine.yaml")
	n.AwaitPods(t, "left", "right")
	clitest.InTurn(t, []clitest.Step{
		{Name: "PodsTalkInSecretWithFullPackets", Run: n.podsTalkInSecret},
		{Name: "APolicyIsEnforced", Run: n.aPolicyIsEnforced},
		{Name: "APodIsHeldToItsMemoryLimit", Run: n.aPodIsHeldToItsMemoryLimit},
		{Name: "TheWorkerIsRemoved", Run: n.theWorkerIsRemoved},

		{Name: "RunsItsOwnKernelAndDisk", Run: n.runsItsOwnKernelAndDisk},
		{Name: "EachProcessHasItsCgroup", Run: n.eachProcessHasItsCgroup},
		{Name: "APodOutlivesContainerd", Run: n.aPodOutlivesContainerd},
		{Name: "AClaimIsFilledAndGrown", Run: func(t *testing.T) { n.fillAndGrowNotes(t, "left") }},
		{Name: "APodCannotLeaveItsQuota", Run: func(t *testing.T) { n.aPodCannotLeaveItsQuota(t, "left") }},
		{Name: "TakesBackups", Run: n.takesBackups},
		{Name: "HotPluggedNICComesUp", Run: n.hotPluggedNICComesUp},
		{Name: "SurvivesAReboot", Run: n.survivesAReboot},
		{Name: "SurvivesAPowerCut", Run: n.survivesAPowerCut},
		{Name: "PowerButtonTurnsItOff", Run: n.powerButtonTurnsItOff},
	})
}

func (n *node) aPodIsHeldToItsMemoryLimit(t *testing.T) {
	n.AwaitJSONPath(t, "OOMKilled", "{.status.containerStatuses[0].state.terminated.reason}", "pod", "glutton")
}

// theWorkerIsRemoved leaves the host's processor to the controller, and spares it a drain at each restart.
func (n *node) theWorkerIsRemoved(t *testing.T) {
	n.Run(t, "nodes", "remove", rig.Worker, "--force", "--yes")
	n.Run(t, "vm", "delete", rig.Worker, "--yes")
}

func (n *node) runsItsOwnKernelAndDisk(t *testing.T) {
	n.Shows(t, "Linux version 6.12.", "logs", "kernel")
	n.Refuses(t, "no logs are kept from an earlier boot", "logs", "kernel", "--previous-boot")
	n.Shows(t, " /sys/fs/bpf bpf rw", "inspect", "file", "/proc/1/mounts") // for other CNI plugins
	type device struct{ Kind string }
	if devices := clitest.Rows[device](t, n.CLI, "disks"); !slices.Contains(devices, device{"partition"}) {
		t.Errorf("there is no partition among %v", devices)
	}
}

func (n *node) eachProcessHasItsCgroup(t *testing.T) {
	type process struct {
		PID    int
		Cgroup string
	}
	services, processes := n.Services(t), clitest.Rows[process](t, n.CLI, "inspect", "processes")
	cgroups := map[string]string{"apiserver": "kubernetes", "consensus": "consensus", "containerd": "runtime"}
	for service, cgroup := range cgroups {
		if want := (process{services[service].PID, "/keelson/" + cgroup}); !slices.Contains(processes, want) {
			t.Errorf("%s should be %+v, and the processes are %+v", service, want, processes)
		}
	}
	// The container of "keelson debug" gets one too, which it does without in namespaces.
	rig.Equal(t, "the init that debug sees", n.OnNode(t, rig.Node, "cat /proc/1/comm"), "keelson-init")
}

// The containers' shims share the cgroup of containerd, and must not be ended with it.
func (n *node) aPodOutlivesContainerd(t *testing.T) {
	before := n.Services(t)["containerd"]
	// The kill may take down the very exec that sends it. A new container would not have the file.
	_, err := n.Try(t.Context(), "kubectl", "exec", "left", "--",
		"sh", "-c", fmt.Sprint("echo same >/container; kill -9 ", before.PID))
	t.Log("killed containerd:", err)
	after := n.AwaitService(t, "containerd", func(s clitest.Service) bool {
		return s.Restarts > before.Restarts && s.State == "running"
	})
	clitest.Mentions(t, after.LastError, "killed by SIGKILL")
	n.AwaitShell(t, "left", "cat /container", "same")
	n.AwaitReady(t)
}

func (n *node) hotPluggedNICComesUp(t *testing.T) {
	isLoaded := func() bool { return strings.Contains("\n"+n.Run(t, "inspect", "file", "/proc/modules"), "\ne1000e ") }
	rig.Equal(t, "its driver is loaded before", isLoaded(), false)
	nic := map[string]string{"driver": "e1000e", "bus": "spare", "id": "nic", "romfile": ""}
	if err := qemu.Monitor(t.Context(), n.Machine(t).Hardware(), "device_add", nic); err != nil {
		t.Fatal(err)
	}
	n.AwaitOutput(t, "0x1003", "inspect", "file", "/sys/class/net/eth1/flags") // up, broadcast, multicast
	rig.Equal(t, "its driver is loaded after", isLoaded(), true)
}
