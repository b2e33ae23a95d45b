package rig

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/keelson-os/keelson/network/ranges"
)

// A Network is the network namespace of a process, by the host's ID of that.
type Network int

// Do calls use inside the network.
func (n Network) Do(use func() error) error {
	theirs, err := netns.GetFromPid(int(n))
	if err != nil {
		return fmt.Errorf("enter the network of the process %d: %w", n, err)
	}
	defer theirs.Close()
	var inside sync.WaitGroup
	inside.Go(func() { err = doIn(theirs, use) })
	inside.Wait()
	return err
}

// doIn needs a goroutine of its own. If its thread may not return to the test's network, the two end together.
// Otherwise the thread must live on, since its end would signal the processes that it once started.
func doIn(network netns.NsHandle, use func() error) error {
	runtime.LockOSThread()
	ours, err := netns.Get()
	if err != nil {
		return err
	}
	defer ours.Close()
	if err := netns.Set(network); err != nil {
		return err
	}
	err = use()
	if netns.Set(ours) == nil {
		runtime.UnlockOSThread()
	}
	return err
}

// Dial connects to an IP address and port, by tcp or udp.
func (n Network) Dial(ctx context.Context, protocol, address string) (conn net.Conn, err error) {
	err = n.Do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, protocol, address)
		return err
	})
	return conn, err
}

// SilenceMeansDropped is how long a test waits for an answer, before it takes a packet to have been dropped.
const SilenceMeansDropped = 5 * time.Second

// Reaches reports whether a TCP port takes a connection.
func (n Network) Reaches(ctx context.Context, address string) bool {
	ctx, cancel := context.WithTimeout(ctx, SilenceMeansDropped)
	defer cancel()
	conn, err := n.Dial(ctx, "tcp", address)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// Route adds routes to ranges through a neighbour.
func (n Network) Route(t testing.TB, via netip.Addr, to ...string) {
	t.Helper()
	for _, p := range ranges.Parse(to) {
		check(
			t,
			n.Do(
				func() error { return netlink.RouteReplace(&netlink.Route{Dst: ranges.ToIPNet(p), Gw: via.AsSlice()}) },
			),
		)
	}
}

// Cable gives two machines a further NIC each, with these addresses, and joins the two until the test ends.
func Cable(t testing.TB, ends map[Network]string) {
	t.Helper()
	var taps []*os.File
	for network, address := range ends {
		tap := &netlink.Tuntap{Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true}
		tap.LinkAttrs = netlink.NewLinkAttrs()
		tap.Name = "second"
		check(t, network.Do(func() error {
			if err := netlink.LinkAdd(tap); err != nil {
				return err
			}
			// The node itself brings it up, as any NIC.
			return netlink.AddrAdd(tap, &netlink.Addr{IPNet: ranges.ToIPNet(netip.MustParsePrefix(address))})
		}))
		taps = append(taps, tap.Fds[0])
		t.Cleanup(func() { tap.Fds[0].Close() })
	}
	for i, from := range taps {
		go func() {
			for frame := make([]byte, 1<<16); ; {
				n, err := from.Read(frame)
				if err != nil {
					return
				}
				_, _ = taps[1-i].Write(frame[:n]) // the other end may be down
			}
		}()
	}
}
