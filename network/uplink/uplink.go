// Package uplink brings up the machine's network cards, bonds and VLANs, and gives them addresses: static ones, or by DHCPv4.
package uplink

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/floating"
	"github.com/keelson-os/keelson/network/ranges"
)

// Uplink is the service "network".
type Uplink struct {
	// LinkType is netlink's type of the cards to manage: "device" for real ones.
	LinkType   string
	ResolvConf string

	Devices graph.Key
	// Guarded says that the links can come up: strangers will find nothing open.
	Guarded graph.Key
	Plan    *graph.Value[Plan]
	// State is for watching, and is withdrawn while there is no IPv4 address.
	State *graph.Value[Leases]
}

type grant struct {
	link  *managed
	lease lease
}

// run is the state of one.
type run struct {
	Uplink
	plan   Plan
	links  map[string]*managed
	grants chan grant
	shown  Leases
}

// Service returns the service. When it stops, the links stay as they are.
func (u Uplink) Service() graph.Service {
	r := &run{Uplink: u, links: map[string]*managed{}, grants: make(chan grant)}
	return graph.Service{
		Name:     "network",
		Needs:    graph.Keys(u.Devices, u.Guarded),
		Watches:  graph.Keys(u.Plan),
		Provides: graph.Keys(u.State),
		Run: func(ctx context.Context) error {
			defer func() {
				for _, m := range r.links {
					m.stopDHCP()
				}
				r.shown = Leases{}
			}()
			return r.follow(ctx)
		},
	}
}

func (r *run) follow(ctx context.Context) error {
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return fmt.Errorf("bring up loopback: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	updates, addresses, plans := make(chan netlink.LinkUpdate, 64), make(chan netlink.AddrUpdate, 64), make(chan Plan)
	if err := netlink.LinkSubscribe(updates, ctx.Done()); err != nil {
		return fmt.Errorf("follow the links: %w", err)
	}
	if err := netlink.AddrSubscribe(addresses, ctx.Done()); err != nil {
		return fmt.Errorf("follow the links: %w", err)
	}
	go func() {
		for plan, known := range r.Plan.Watch(ctx) {
			if known {
				select {
				case plans <- plan:
				case <-ctx.Done():
				}
			}
		}
	}()
	var faults error
	for stale, open := true, true; open; {
		if stale {
			faults = r.reconcile(ctx)
		}
		if err := r.publish(ctx, faults); err != nil {
			return err
		}
		var update netlink.LinkUpdate
		select {
		case <-ctx.Done():
			return nil
		case update, open = <-updates:
			stale = open && (r.isCard(update.Link) || r.links[update.Attrs().Name] != nil)
		case _, open = <-addresses: // the kernel configures IPv6 by itself
			stale = false
		case g := <-r.grants:
			g.link.lease, stale = g.lease, true
		case r.plan = <-plans:
			stale = true
		}
	}
	return errors.Join(ctx.Err(), errors.New("the kernel's reports on links ended"))
}

func (r *run) publish(ctx context.Context, faults error) error {
	state, plugged := Leases{byLink: map[int]lease{}, plan: r.plan}, false
	for _, m := range r.links {
		l := m.lease.withStatic(m.index, m.Addressing)
		if plugged = plugged || m.hasCarrier; l.address.IsValid() {
			l.mtu, l.ipv6 = m.mtu, ipv6Of(m.index)
			state.byLink[m.index] = l
		}
	}
	state.Merged = state.merge(netip.Addr{}, netip.Prefix{})
	trouble := ""
	if faults != nil {
		trouble = strings.ReplaceAll(faults.Error(), "\n", "; ")
	}
	switch {
	case len(state.byLink) > 0:
		if !reflect.DeepEqual(state, r.shown) {
			if err := atomicfile.WriteFile(r.ResolvConf, state.Merged.resolvConf(), 0o644); err != nil {
				return err
			}
			graph.Describe(ctx, strings.Join(ranges.Strings(state.Merged.Addresses), " "))
			r.State.Provide(ctx, state)
		}
		if faults == nil {
			graph.Trouble(ctx, nil)
		} else {
			graph.Trouble(ctx, errors.New(trouble))
		}
	case faults != nil:
		r.State.Withdraw(ctx, errors.New(trouble))
	case !plugged:
		r.State.Withdraw(ctx, errors.New("no network card has a link; check the cable"))
	default:
		r.State.Withdraw(ctx, errors.New("no DHCP server has granted an address"))
	}
	r.shown = state
	return nil
}

func ipv6Of(index int) (prefixes []netip.Prefix) {
	all, _ := netlink.AddrList(
		&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}},
		netlink.FAMILY_V6,
	) // the link may have gone
	for _, a := range all {
		if !floating.Is(a) {
			prefixes = append(prefixes, ranges.FromIPNet(a.IPNet))
		}
	}
	return prefixes
}
