package firewall

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/network/ranges"
)

func TestTheNetworkComesUpThoughTheBaseRulesDoNotLoad(t *testing.T) {
	for name, fail := range map[string]func(context.Context) error{
		"nft fails": func(context.Context) error { return errors.New("no such table") },
		"nft hangs": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var works, loaded atomic.Bool
				var starts atomic.Int32
				f := New(func(ctx context.Context, _ []byte, _ string, _ ...string) ([]byte, error) {
					if !works.Load() {
						return nil, fail(ctx)
					}
					loaded.Store(true)
					return nil, nil
				})
				drivers, devices := graphtest.Given[*modules.Index]("devices", nil)
				guarded := graph.NewValue[Guarded]("the base rules")
				network := graph.Service{Name: "network", Needs: graph.Keys(guarded), Run: func(context.Context) error {
					starts.Add(1)
					return nil
				}}
				g := graphtest.Run(t, devices, f.Base(drivers, guarded), network)
				time.Sleep(2 * baseTimeout)
				all, _ := g.Statuses()
				if base, _ := graph.Find(all, "firewall-base"); starts.Load() != 1 || base.State != graph.Degraded {
					t.Errorf("the network has started %d times, and the base is %+v", starts.Load(), base)
				}
				works.Store(true)
				time.Sleep(2 * baseTimeout)
				if starts.Load() != 1 || !loaded.Load() {
					t.Errorf("the network has started %d times; the rules are loaded: %t", starts.Load(), loaded.Load())
				}
			})
		})
	}
}

func TestTheBaseRulesReplaceNoOthers(t *testing.T) {
	var inForce string
	f := New(func(_ context.Context, rules []byte, _ string, _ ...string) ([]byte, error) {
		inForce = string(rules)
		return nil, nil
	})
	ownErr := f.load(t.Context(), nil, []byte("own"), false)
	baseErr := f.load(t.Context(), nil, []byte("base"), true)
	if ownErr != nil || baseErr != nil || inForce != "own" {
		t.Errorf("the %s rules are in force: %v, %v", inForce, ownErr, baseErr)
	}
}

func TestWhatLiesBehindAMember(t *testing.T) {
	route := func(to, via string) netlink.Route {
		return netlink.Route{Dst: ranges.ToIPNet(netip.MustParsePrefix(to)), Gw: net.ParseIP(via)}
	}
	shared := route("172.30.3.0/24", "")
	shared.MultiPath = []*netlink.NexthopInfo{{Gw: net.ParseIP("192.0.2.11")}}
	found := routedThrough([]netlink.Route{
		route("172.30.1.0/24", "192.0.2.11"),
		route("fd00:30::/64", "fe80::11"),
		shared,
		route("0.0.0.0/0", "192.0.2.11"),
		route("198.51.100.0/24", "192.0.2.1"),
		route("192.0.2.0/24", ""),
	}, []netip.Addr{netip.MustParseAddr("192.0.2.11"), netip.MustParseAddr("fe80::11"), {}})
	if got := fmt.Sprint(found); got != "[172.30.1.0/24 fd00:30::/64 172.30.3.0/24]" {
		t.Error(got)
	}
}

func TestAMembersNICIsKnownByItsLinkLocalAddress(t *testing.T) {
	for address, want := range map[string]string{"fe80::5054:ff:fe4b:a": "52:54:00:4b:00:0a", "fe80::1": "", "": ""} {
		parsed, _ := netip.ParseAddr(address) // a record may have none
		if got := macOf(parsed).String(); got != want {
			t.Errorf("%q gives %q", address, got)
		}
	}
}

func TestAnAddressIsFormerWhileNoControllerHasIt(t *testing.T) {
	first, second := netip.MustParsePrefix("192.0.2.10/32"), netip.MustParsePrefix("192.0.2.11/32")
	history := controllerHistory{}
	for i, step := range []struct{ current, former []netip.Prefix }{
		{current: []netip.Prefix{first}},
		{current: []netip.Prefix{second}, former: []netip.Prefix{first}},
		{current: []netip.Prefix{second}, former: []netip.Prefix{first}},
		{current: []netip.Prefix{first, second}},
	} {
		if got := history.update(step.current); !slices.Equal(got, step.former) {
			t.Errorf("step %d: the former addresses are %v, want %v", i, got, step.former)
		}
	}
}
