// Package uplink brings up the machine's NICs, bonds and VLANs, and gives them addresses: static ones, or by DHCPv4.
//
// It has two services. "network" makes the links as a [Plan] says, and provides their [Leases]. "address" picks the
// machine's primary address from those: see [Choose].
package uplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/floating"
	"github.com/keelson-os/keelson/network/ranges"
)

// Uplink is the service "network".
type Uplink struct {
	// LinkType is netlink's type of the NICs to manage: "device" for real ones.
	LinkType string
	// ResolvConf is the path at which it writes the resolver's configuration.
	ResolvConf string

	Devices graph.Key
	// Guarded says that the firewall is up, so the links can come up without exposing anything.
	Guarded graph.Key
	Plan    *graph.Value[Plan]
	// State is meant to be watched. It is withdrawn while the machine has no IPv4 address.
	State *graph.Value[Leases]
}

// A leaseUpdate comes from a link's DHCP client.
type leaseUpdate struct {
	link  *managedLink
	lease lease
}

// A reconciler is the service's state. Only the service's own goroutine touches it.
type reconciler struct {
	Uplink
	plan         Plan
	links        map[string]*managedLink
	leaseUpdates chan leaseUpdate
	provided     Leases
}

// Service returns the service. When it stops, the links stay as they are.
func (u Uplink) Service() graph.Service {
	r := &reconciler{Uplink: u, links: map[string]*managedLink{}, leaseUpdates: make(chan leaseUpdate)}
	return graph.Service{
		Name:        "network",
		Description: "Brings up NICs, bonds and VLANs, and gives them addresses",
		Reason:      reason.NetworkSetupFailed,
		Needs:       graph.Keys(u.Devices, u.Guarded),
		Watches:     graph.Keys(u.Plan),
		Provides:    graph.Keys(u.State),
		Run:         r.run,
	}
}

func (r *reconciler) run(ctx context.Context) error {
	defer r.stop()
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return fmt.Errorf("bring up loopback: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	links := make(chan netlink.LinkUpdate, 64)
	if err := netlink.LinkSubscribe(links, ctx.Done()); err != nil {
		return fmt.Errorf("follow the links: %w", err)
	}
	addresses := make(chan netlink.AddrUpdate, 64)
	if err := netlink.AddrSubscribe(addresses, ctx.Done()); err != nil {
		return fmt.Errorf("follow the links: %w", err)
	}
	plans := make(chan Plan)
	go r.sendPlans(ctx, plans)
	return r.follow(ctx, links, addresses, plans)
}

func (r *reconciler) stop() {
	for _, m := range r.links {
		m.stopDHCP()
	}
	r.provided = Leases{}
}

func (r *reconciler) sendPlans(ctx context.Context, plans chan<- Plan) {
	for plan, present := range r.Plan.Watch(ctx) {
		if !present {
			continue
		}
		select {
		case plans <- plan:
		case <-ctx.Done():
		}
	}
}

// follow publishes the links' state after every event, and first reconciles them if the event calls for that.
func (r *reconciler) follow(
	ctx context.Context, links <-chan netlink.LinkUpdate, addresses <-chan netlink.AddrUpdate, plans <-chan Plan,
) error {
	faults := r.reconcile(ctx)
	for {
		if err := r.publish(ctx, faults); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case update, open := <-links:
			if !open {
				return errors.Join(ctx.Err(), errReportsEnded)
			}
			if r.isNIC(update.Link) || r.links[update.Attrs().Name] != nil {
				faults = r.reconcile(ctx)
			}
		case _, open := <-addresses: // the kernel configures IPv6 by itself, and that only needs publishing
			if !open {
				return errors.Join(ctx.Err(), errReportsEnded)
			}
		case update := <-r.leaseUpdates:
			update.link.lease = update.lease
			faults = r.reconcile(ctx)
		case plan := <-plans:
			r.plan = plan
			faults = r.reconcile(ctx)
		}
	}
}

var errReportsEnded = errors.New("the kernel's reports on links ended")

// publish provides or withdraws the leases, and reports the faults of the last reconciliation as trouble.
func (r *reconciler) publish(ctx context.Context, faults error) error {
	leases := r.leases()
	if len(leases.byLink) == 0 {
		r.State.Withdraw(ctx, whyNoAddress(r.links, faults))
		r.provided = leases
		return nil
	}
	if !reflect.DeepEqual(leases, r.provided) {
		if err := atomicfile.WriteFile(r.ResolvConf, leases.Merged.resolvConf(), 0o644); err != nil {
			return err
		}
		graph.Describe(ctx, strings.Join(ranges.Strings(leases.Merged.Addresses), " "))
		r.State.Provide(ctx, leases)
		r.provided = leases
	}
	graph.Trouble(ctx, oneLine(faults))
	return nil
}

// leases returns what the links that have an IPv4 address hold now.
func (r *reconciler) leases() Leases {
	leases := Leases{byLink: map[int]lease{}, plan: r.plan}
	for _, m := range r.links {
		l := m.lease.withStatic(m.index, m.Addressing)
		if l.address.IsValid() {
			l.mtu = m.mtu
			l.ipv6 = ipv6Of(m.index)
			leases.byLink[m.index] = l
		}
	}
	leases.Merged = leases.merge(netip.Addr{}, netip.Prefix{})
	return leases
}

func whyNoAddress(links map[string]*managedLink, faults error) error {
	if faults != nil {
		return oneLine(faults)
	}
	for _, m := range links {
		if m.hasCarrier {
			return reason.NoDHCPLease.New("no DHCP server has granted an address")
		}
	}
	return reason.NoLink.New("no NIC has a link; check the cable")
}

// oneLine puts joined errors on one line, under the first code among them. It returns nil for nil.
func oneLine(faults error) error {
	if faults == nil {
		return nil
	}
	code := cmp.Or(reason.Of(faults), reason.NetworkSetupFailed)
	return code.New(strings.ReplaceAll(faults.Error(), "\n", "; "))
}

func ipv6Of(index int) []netip.Prefix {
	link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
	all, _ := netlink.AddrList(link, netlink.FAMILY_V6) // the link may have gone
	var prefixes []netip.Prefix
	for _, a := range all {
		if !floating.Is(a) {
			prefixes = append(prefixes, ranges.FromIPNet(a.IPNet))
		}
	}
	return prefixes
}
