package manual

import (
	"context"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/localcluster/lan"
)

const insideVariable = "KEELSON_MANUAL_INSIDE"

// Inside reports whether the test has a network namespace of its own, in which the pages' addresses are local.
// If not, it runs the test again in one, and the caller has only to return.
func Inside(t *testing.T) bool {
	t.Helper()
	if os.Getenv(insideVariable) == t.Name() {
		loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
		all := &netlink.Addr{IPNet: &net.IPNet{IP: lan.Host(254).Addr().AsSlice(), Mask: net.CIDRMask(24, 32)}}
		if err := netlink.LinkSetUp(loopback); err != nil {
			t.Fatal(err)
		}
		if err := netlink.AddrAdd(loopback, all); err != nil {
			t.Fatal(err)
		}
		return true
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run", "^"+t.Name()+"$")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), insideVariable+"="+t.Name()), t.Output(), t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_NET_ADMIN},
		Pdeathsig:   syscall.SIGKILL,
	}
	if err := cmd.Run(); err != nil {
		t.Fatal(err)
	}
	return false
}

// Bridge has the hosts' node APIs and apiservers answer at their own addresses, for a test that is [Inside].
func Bridge(t *testing.T, dial func(context.Context, netip.AddrPort) (net.Conn, error), hosts ...lan.Host) {
	t.Helper()
	for _, host := range hosts {
		for _, port := range []uint16{client.Port, layout.APIServerPort} {
			to := netip.AddrPortFrom(host.Addr(), port)
			Serve(t, to.String(), func(ctx context.Context) (net.Conn, error) { return dial(ctx, to) })
		}
	}
}

// Serve passes on the connections to an address, until the test ends.
func Serve(t *testing.T, address string, dial func(context.Context) (net.Conn, error)) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go rig.Forward(t.Context(), listener, dial)
}
