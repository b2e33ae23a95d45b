package namespaces

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestLongTheKernelsCommandsShutANodeDownInOrder(t *testing.T) {
	c := rig.New(t, localcluster.Namespaces)
	c.Run(t, c.Up()...)
	c.ImportBusybox(t)
	inRoot := func(command string) []string {
		return strings.Fields("debug " + rig.BusyboxImage + " -- busybox chroot /host " + command)
	}
	// The answer may be lost in the shutdown.
	ask := func(command string) {
		out, err := c.Try(t.Context(), inRoot(command)...)
		t.Logf("%s printed %q, and ended with %v", command, out, err)
	}
	before := c.Status(t)
	c.Refuses(t, "schedules no shutdown", inRoot("/sbin/shutdown -r +5")...)
	if t.Failed() { // the waits below would be in vain
		return
	}

	ask("/sbin/reboot")
	isBack := func(s clitest.Status) bool { return s.State == "ready" && s.BootID != before.BootID }
	clitest.AwaitRow(t, c.CLI, isBack, "status")
	c.Shows(t, "rebooting", "logs", "init", "--previous-boot")

	ask("/sbin/poweroff")
	clitest.AwaitRow(t, c.CLI, func(m listedMachine) bool { return m.State == "off" }, "vm", "list")
	console := c.Run(t, "vm", "console", rig.Node)
	clitest.Mentions(t, console, "keelson: powering off", "keelson: halted")
	if strings.Contains(console, "did not finish") {
		t.Errorf("the node did not shut down in order:\n%s", console)
	}
}
