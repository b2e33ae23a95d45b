package manual

import (
	"context"
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// Inside is [rig.Apart], with the pages' addresses as local ones.
func Inside(t *testing.T) bool {
	t.Helper()
	if !rig.Apart(t) {
		return false
	}
	loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
	all := &netlink.Addr{IPNet: &net.IPNet{IP: lan.Host(254).Addr().AsSlice(), Mask: net.CIDRMask(24, 32)}}
	if err := netlink.AddrAdd(loopback, all); err != nil {
		t.Fatal(err)
	}
	return true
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
