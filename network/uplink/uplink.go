// Package uplink brings up the machine's network cards and configures each by DHCPv4.
package uplink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"reflect"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/network/floating"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/graph"
)

// Uplink is the service "network".
type Uplink struct {
	// LinkType is netlink's type of the links to manage: "device" for real cards.
	LinkType   string
	ResolvConf string

	Devices graph.Key
	// State is for watching, and is withdrawn while there is no lease.
	State *graph.Value[Leases]
}

// Service returns the service. When it stops, the links stay as they are.
func (u Uplink) Service() graph.Service {
	return graph.Service{Name: "network", Needs: graph.Keys(u.Devices), Provides: graph.Keys(u.State), Run: u.run}
}

type grant struct {
	link  netlink.Link
	lease lease
}

// cards is the state of one run.
type cards struct {
	Uplink
	clients map[int]*card // by link index
	running sync.WaitGroup
	grants  chan grant
	leases  map[int]lease
	shown   Leases
}

type card struct {
	carrier    chan struct{}
	hasCarrier bool
	stop       context.CancelFunc
}

func (u Uplink) run(ctx context.Context) error {
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return fmt.Errorf("bring up loopback: %w", err)
	}
	c := &cards{Uplink: u, clients: map[int]*card{}, grants: make(chan grant), leases: map[int]lease{}}
	defer c.running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	updates := make(chan netlink.LinkUpdate, 64)
	if err := netlink.LinkSubscribeWithOptions(updates, ctx.Done(), netlink.LinkSubscribeOptions{ListExisting: true}); err != nil {
		return fmt.Errorf("follow the links: %w", err)
	}
	addresses := make(chan netlink.AddrUpdate, 64)
	if err := netlink.AddrSubscribe(addresses, ctx.Done()); err != nil {
		return fmt.Errorf("follow the addresses: %w", err)
	}
	for {
		if err := c.publish(ctx); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case update, ok := <-updates:
			if !ok {
				return errors.Join(ctx.Err(), errors.New("the kernel's reports on links ended"))
			}
			c.track(ctx, update)
		case _, ok := <-addresses: // the kernel configures IPv6 by itself
			if !ok {
				return errors.Join(ctx.Err(), errors.New("the kernel's reports on addresses ended"))
			}
		case g := <-c.grants:
			c.record(g)
		}
	}
}

func (c *cards) track(ctx context.Context, update netlink.LinkUpdate) {
	attrs := update.Attrs()
	if update.Type() != c.LinkType || attrs.EncapType != "ether" || update.Family != unix.AF_UNSPEC {
		return
	}
	known, hasCarrier := c.clients[attrs.Index], attrs.RawFlags&unix.IFF_RUNNING != 0
	switch {
	case update.Header.Type == unix.RTM_DELLINK:
		if known != nil {
			known.stop()
		}
		delete(c.clients, attrs.Index)
		delete(c.leases, attrs.Index)
	case attrs.Flags&net.FlagUp == 0:
		// A machine that forwards would otherwise ignore routers' advertisements. One without IPv6 has no such setting.
		_ = os.WriteFile("/proc/sys/net/ipv6/conf/"+attrs.Name+"/accept_ra", []byte("2"), 0)
		if err := netlink.LinkSetUp(update.Link); err != nil {
			graph.Log(ctx).Warn("cannot bring up a link", "link", attrs.Name, "error", err)
		}
	case known == nil && hasCarrier:
		c.start(ctx, update.Link)
	case known != nil:
		if hasCarrier && !known.hasCarrier && len(known.carrier) == 0 {
			known.carrier <- struct{}{}
		}
		known.hasCarrier = hasCarrier
	}
}

func (c *cards) start(ctx context.Context, link netlink.Link) {
	ctx, stop := context.WithCancel(ctx)
	dhcp := &client{link: link, carrier: make(chan struct{}, 1), report: func(l lease) {
		select {
		case c.grants <- grant{link, l}:
		case <-ctx.Done():
		}
	}}
	c.clients[link.Attrs().Index] = &card{carrier: dhcp.carrier, hasCarrier: true, stop: stop}
	c.running.Go(func() { dhcp.run(ctx) })
}

func (c *cards) record(g grant) {
	index := g.link.Attrs().Index
	link, err := netlink.LinkByIndex(index)
	if err != nil || !g.lease.address.IsValid() {
		delete(c.leases, index)
		return
	}
	g.lease.mtu = link.Attrs().MTU // what took effect
	c.leases[index] = g.lease
}

func (c *cards) publish(ctx context.Context) error {
	state := Leases{byLink: maps.Clone(c.leases)}
	for index, l := range state.byLink {
		l.ipv6 = ipv6Of(index)
		state.byLink[index] = l
	}
	state.Merged = merge(state.byLink, netip.Addr{}, netip.Prefix{})
	switch {
	case len(c.clients) == 0:
		c.State.Withdraw(ctx, "no network card has a link; check the cable")
	case len(c.leases) == 0:
		c.State.Withdraw(ctx, "no DHCP server has granted an address")
	case !reflect.DeepEqual(state, c.shown):
		if err := durable.WriteFile(c.ResolvConf, state.Merged.resolvConf(), 0o644); err != nil {
			return err
		}
		graph.Describe(ctx, state.Merged.Primary.String())
		c.State.Provide(ctx, state)
	}
	c.shown = state
	return nil
}

func ipv6Of(index int) (prefixes []netip.Prefix) {
	all, _ := netlink.AddrList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}, netlink.FAMILY_V6) // the link may have gone
	for _, a := range all {
		if !floating.Is(a) {
			prefixes = append(prefixes, ranges.FromIPNet(a.IPNet))
		}
	}
	return prefixes
}
