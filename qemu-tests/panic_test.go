//go:build qemu

package qemutests

import (
	"context"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// crashWith runs a script that panics the kernel with cause, and returns the status once the node is ready again.
func (n *node) crashWith(t *testing.T, script, cause string) clitest.Status {
	t.Helper()
	n.ExpectPanic(cause)
	before := n.Status(t)
	if before.Warns(cause) {
		t.Fatalf("the node warns already: %q", before.Warnings)
	}
	ctx, hangUp := context.WithCancel(t.Context())
	var crashing sync.WaitGroup
	defer crashing.Wait()
	defer hangUp()
	crashing.Go(func() {
		_, err := n.Try(ctx, "debug", rig.BusyboxImage, "--", "sh", "-c", script)
		t.Log("the command that crashes the node ended with:", err)
	})
	isBack := func(s clitest.Status) bool { return s.State == "ready" && s.BootID != before.BootID }
	after := clitest.AwaitRow(t, n.CLI, isBack, "status")
	if !after.Warns("the kernel panicked at ") || !after.Warns(cause) {
		t.Errorf("after a panic, the node's warnings are %q", after.Warnings)
	}
	return after
}

// archivedCrashes returns what a support archive has of the node's crashes.
func (n *node) archivedCrashes(t *testing.T) string {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "support.tar.gz")
	n.Run(t, "support", "--file", archive)
	return stock(t, "", "tar", "-xzOf", archive, "keelson-support/"+rig.Node+"/logs/crashes.log")
}

// reportsAPanic needs a node that has busybox.
func (n *node) reportsAPanic(t *testing.T) {
	// The mark lies several of the firmware's records before the panic.
	const script = "echo mark-of-the-test >/dev/kmsg; echo c >/proc/sysrq-trigger"
	n.crashWith(t, script, "sysrq triggered crash")
	clitest.Mentions(t, n.archivedCrashes(t),
		"mark-of-the-test", "Kernel panic - not syncing: sysrq triggered crash", "sysrq_handle_crash")
	rig.Equal(t, "what is left with the firmware", n.OnNode(t, rig.Node, "ls /host/run/keelson/pstore/"), "")
}

func TestPanicsAreReported(t *testing.T) {
	n := &node{Cluster: rig.New(t, localcluster.QEMU)}
	n.Run(t, n.Up()...)
	n.ImportBusybox(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "OfTheKernel", Run: n.reportsAPanic},
		{Name: "OfInitWithItsTraceAcrossAReboot", Run: n.reportsACrashOfInit},
	})
}

func (n *node) reportsACrashOfInit(t *testing.T) {
	const cause = "Attempted to kill init"
	// Had either of the first two signals ended PID 1, there would be no trace.
	n.crashWith(t, "kill -TERM 1; kill -HUP 1; sleep 5; kill -ABRT 1; sleep 600", cause)
	n.Run(t, "reboot")
	if s := n.Status(t); !s.Warns(cause) {
		t.Errorf("after a reboot, the node's warnings are %q", s.Warnings)
	}
	clitest.Mentions(t, n.archivedCrashes(t), "[U] goroutine ", "Kernel panic - not syncing: "+cause)
	// This filesystem lists the variables that there were as the boot began.
	if variables := n.OnNode(t, rig.Node, "ls /host"+efi.Path); strings.Contains(variables, "dump-type") {
		t.Errorf("the firmware still has records:\n%s", variables)
	}
}

// A kernel that does not know itself to be a guest tests its timer early in the boot. Unless it is told not to, it
// panics if it gets too few ticks in a twentieth of a second, as it does under emulation on a busy host.
func TestAStarvedMachineBoots(t *testing.T) {
	r := rig.NewEmptyRack(t, localcluster.QEMU)
	s := r.Install(t, rig.Out(builder.DiskFile), "")
	s.On(t)
	s.Says(t, "BdsDxe: starting")
	pid, console := s.PID(), s.Console()
	if pid == 0 {
		t.Fatal("the machine is off")
	}
	signal := func(signal syscall.Signal, then time.Duration) {
		if err := syscall.Kill(pid, signal); err != nil {
			t.Fatal(err)
		}
		time.Sleep(then)
	}
	outcome := regexp.MustCompile(`(?m)^.*(Kernel panic|8254 timer|keelson: ).*$`)
	for deadline := time.Now().Add(r.Patience); time.Now().Before(deadline); {
		signal(syscall.SIGSTOP, 70*time.Millisecond)
		signal(syscall.SIGCONT, 10*time.Millisecond)
		found := outcome.FindStringSubmatch(strings.Join(console.Lines(), "\n"))
		if found == nil {
			continue
		}
		if found[1] == "keelson: " {
			return
		}
		t.Error(found[0])
		if found[1] == "Kernel panic" {
			return
		}
	}
	t.Fatal("the machine did not get past its kernel")
}
