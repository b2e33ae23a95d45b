//go:build qemu

package qemutests

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A tendedMachine has a watchdog, a thin system disk, and one blank disk of each kind that can tell of its health.
type tendedMachine struct {
	*node
	server       *rig.Server
	system, name string
}

// It takes two boots, and only the first goes on until the node is ready.
func TestAMachineLooksAfterItself(t *testing.T) {
	r := rig.NewRack(t, 1)
	m := tendedMachine{node: &node{Cluster: r.Cluster}, server: r.Servers[0], system: copyOfImage(t)}
	r.Run(t, "init")
	thin := rig.Drive(m.system, "virtio-blk-pci,bootindex=0")
	thin[1] += ",discard=unmap"
	seed := installerImage(t, r, "seed.iso", "--format", "seed", "--config", rig.File(t, "cluster.yaml", slowCluster))
	m.server.Devices = slices.Concat(
		[]string{"-device", "i6300esb", "-device", "virtio-scsi-pci,id=scsi"},
		thin,
		rig.Drive(seed, "ide-cd,bus=ide.1"),
		rig.Drive(r.Disk(t, 1, ""), "nvme,serial=SOUND"),
		rig.Drive(r.Disk(t, 1, ""), "nvme,serial=DYING,smart_critical_warning=4"),
		rig.Drive(r.Disk(t, 1, ""), "ide-hd,bus=ide.2,serial=SATA"),
		rig.Drive(r.Disk(t, 1, ""), "scsi-hd,bus=scsi.0,serial=SCSI"),
	)
	m.server.On(t)
	r.Run(t, "adopt", m.server.NodeAPI.String())
	m.name = m.Status(t).Name
	m.ImportBusybox(t)

	t.Run("DisksTellTheirHealth", m.disksTellTheirHealth)
	t.Run("TrimmingGivesSpaceBack", m.trimmingGivesSpaceBack)
	t.Run("TheWatchdogCanBeLeftToAPod", m.theWatchdogCanBeLeftToAPod)
	t.Run("AHungInitIsReset", m.aHungInitIsReset)
	t.Run("AGuestAgentsShutdownIsClean", m.aGuestAgentsShutdownIsClean)
}

func warnsOf(s clitest.Status, code reason.Code) bool {
	return slices.ContainsFunc(s.WarningDetails, func(c clitest.Condition) bool { return c.Reason == code })
}

func (m tendedMachine) disksTellTheirHealth(t *testing.T) {
	type row struct{ Serial, Health, Wear, Temperature, Problem string }
	rows := clitest.Rows[row](t, m.CLI, "disks")
	for _, want := range []row{
		{"SOUND", "ok", "0%", "50C", ""},
		{"DYING", "failing", "0%", "50C", "it is no longer reliable"},
		{"SATA", "ok", "", "31C", ""},
		{"SCSI", "unknown", "", "", ""}, // QEMU's has no log pages
	} {
		if !slices.Contains(rows, want) {
			t.Errorf("there is no disk %+v among %+v", want, rows)
		}
	}
	if s := m.Status(t); s.State != "ready" || !warnsOf(s, reason.DiskFailing) || !s.Warns("DYING") {
		t.Errorf("the node is %s, and warns of %q", s.State, s.Warnings)
	}
	m.Shows(t, `model="QEMU NVMe Ctrl",serial="DYING"} 1`, "metrics")
}

func (m tendedMachine) trimmingGivesSpaceBack(t *testing.T) {
	takenMiB := func() int64 {
		var stat syscall.Stat_t
		if err := syscall.Stat(m.system, &stat); err != nil {
			t.Fatal(err)
		}
		return stat.Blocks >> 11
	}
	m.OnNode(t, m.name, "dd if=/dev/zero of=/host/var/junk bs=1M count=64 && sync && rm /host/var/junk && sync")
	before := takenMiB()
	m.Run(t, "services", "restart", "trim")
	m.Await(t, "MiB of "+layout.Data, "logs", "trim")
	m.Shows(t, "MiB of "+layout.State, "logs", "trim")
	if after := takenMiB(); after > before-32 {
		t.Errorf("the disk took %d MiB on the host, and takes %d after the trim", before, after)
	}
}

func (m tendedMachine) configure(t *testing.T, lines string) {
	t.Helper()
	m.Run(t, "config", "apply", "--yes", rig.File(t, "cluster.yaml", slowCluster+lines))
}

func (m tendedMachine) theWatchdogCanBeLeftToAPod(t *testing.T) {
	m.Shows(t, "feeding watchdog0 (i6300ESB timer), whose timeout is 2m0s", "logs", "watchdog")
	const use = "(echo -n V >/host/dev/watchdog0) 2>/dev/null && echo free || echo busy"
	rig.Equal(t, "the device", m.OnNode(t, m.name, use), "busy")
	m.configure(t, "watchdog: {enabled: false}\n")
	graphtest.Eventually(t, m.Patience, func() error {
		if m.OnNode(t, m.name, use) != "free" {
			return errors.New("the node keeps the watchdog")
		}
		return nil
	})
}

// lastWords runs a script on the node that does not return, or whose answer is lost, until the test ends.
func (m tendedMachine) lastWords(t *testing.T, script string) {
	ctx, hangUp := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		out, err := m.Try(ctx, "debug", rig.BusyboxImage, "--", "sh", "-c", script)
		t.Logf("%s printed %q, and ended with %v", script, out, err)
	})
	t.Cleanup(running.Wait)
	t.Cleanup(hangUp)
}

func (m tendedMachine) aHungInitIsReset(t *testing.T) {
	m.configure(t, "watchdog: {timeout: 30s}\n")
	m.Await(t, "whose timeout is 30s", "logs", "watchdog")
	before := m.Status(t)
	if warnsOf(before, reason.RecentCrash) {
		t.Fatalf("the node has been reset already: %q", before.Warnings)
	}
	m.lastWords(t, "sync; echo 1 >/host"+layout.Cgroups+layout.InitCgroup+"/cgroup.freeze")
	m.server.AwaitConsole(t, `(?s)keelson: Keelson \S+ is starting.*keelson: Keelson \S+ is starting`)
	clitest.AwaitRow(t, m.CLI, func(s clitest.Status) bool {
		return s.BootID != before.BootID && s.Warns("its watchdog reset it")
	}, "status")
}

func (m tendedMachine) aGuestAgentsShutdownIsClean(t *testing.T) {
	m.Await(t, "here", "debug", rig.BusyboxImage, "--", "echo", "here")
	m.lastWords(t, "busybox chroot /host /sbin/shutdown -h -P +0 'hypervisor initiated shutdown'")
	m.server.AwaitConsole(t, `(?s)keelson: powering off.*keelson: halted`)
	graphtest.Eventually(t, m.Patience, func() error {
		if m.server.PID() != 0 {
			return errors.New("the machine is still on")
		}
		return nil
	})
	if console := m.server.ConsoleText(); strings.Contains(console, "did not finish") {
		t.Errorf("the machine did not shut down in order:\n%s", console)
	}
}
