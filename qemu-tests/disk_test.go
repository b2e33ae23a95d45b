//go:build qemu

package qemutests

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/storage/disk"
)

// flip inverts bytes of a file.
func flip(t *testing.T, path string, offset int64, count int) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	data := make([]byte, count)
	if _, err := f.ReadAt(data, offset); err != nil {
		t.Fatal(err)
	}
	for i := range data {
		data[i] ^= 0xff
	}
	_, err = f.WriteAt(data, offset)
	if err := errors.Join(err, f.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestCoreChangedRootIsNotRun(t *testing.T) {
	c, changed := rig.New(t, localcluster.QEMU), copyOfImage(t)
	flip(t, changed, disk.Offset(disk.SlotA)+40<<20, 1)
	_, err := c.Try(t.Context(), c.Up("--image", changed)...)
	if err == nil || !strings.Contains(err.Error(), "keelson: controller-1: cannot start: ") ||
		!strings.Contains(
			err.Error(),
			"the root does not match its hash",
		) || !strings.Contains(err.Error(), "The console's last lines") {
		t.Errorf("up should give the cause and the console, and gave: %v", err)
	}
	if console := c.Run(t, "vm", "console", rig.Node); strings.Contains(console, "is starting") {
		t.Errorf("the changed root's init ran:\n%s", console)
	}
}

// cutAt pulls the plug as soon as the console shows text.
func cutAt(t *testing.T, c rig.Cluster, text string) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	var up sync.WaitGroup
	up.Go(func() { _, _ = c.Try(ctx, c.Up()...) }) // it fails, at the cut
	defer up.Wait()
	defer stop()
	clitest.AwaitRow(t, c.CLI, func(m struct{ State string }) bool { return m.State == "running" }, "vm", "list")
	c.Await(t, text, "vm", "console", rig.Node)
	c.Run(t, "vm", "cut", rig.Node)
}

func TestFirstBootSurvivesPowerCuts(t *testing.T) {
	c := rig.New(t, localcluster.QEMU)
	for _, stage := range []string{
		"disk is running", "identity is running", "consensus is running", "kubernetes is running",
	} {
		cutAt(t, c, stage)
	}
	c.Run(t, c.Up()...)
	rig.Equal(t, "the Node's readiness", readinessOf(t, c.CLI, "nodes"), "True")
	c.Run(t, "shutdown")
	rig.Equal(t, "the machine", clitest.Rows[struct{ State string }](t, c.CLI, "vm", "list")[0].State, "off")
}

func TestDamagedStateIsReportedAndLeftAlone(t *testing.T) {
	c := rig.New(t, localcluster.QEMU)
	cutAt(t, c, "pki is running")
	// Both copies of the LUKS header.
	damage := func() { flip(t, c.Machine(t).Disk(), disk.Offset(disk.State), 64<<10) }
	damage()
	c.Refuses(t, "a service keeps failing: state: read the key of", c.Up()...)
	c.Shows(t, "problem: state: ", "status")
	c.Shows(t, "identity waits for state", "services")

	c.Run(t, "vm", "cut", rig.Node)
	damage() // undoes it, unless the node has written there
	c.Run(t, c.Up()...)
	if log := c.Run(t, "logs", "identity"); strings.Contains(log, "bootstrapping") {
		t.Errorf("the node lost its identity:\n%s", log)
	}
}
