// Package uplink brings up the machine's NICs, bonds, bridges and VLANs, and gives them addresses, static or leased.
//
// It has two services. "network" makes the links as a [Plan] says, and provides their [Leases]. "address" picks the
// machine's primary address from those: see [Choose].
package uplink

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/network/dhcp"
	"github.com/keelson-os/keelson/network/floating"
	"github.com/keelson-os/keelson/network/ranges"
)

// Uplink is the service "network".
type Uplink struct {
	// LinkType is netlink's type of the NICs to manage: "device" for real ones.
	LinkType string
	// Sysfs is where the machine's devices are described, or "" if it has none of its own.
	Sysfs string
	// LoadModule loads a module of the kernel. It may be nil.
	LoadModule func(ctx context.Context, name string) error
	// ResolvConf is the path at which it writes the resolver's configuration.
	ResolvConf string
	// Memory has the DHCP leases of the last boot, and the host name. It may be nil.
	Memory *dhcp.Memory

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
	// plan is the given one with the platform's settings worked in.
	given, plan  Plan
	links        map[string]*managedLink
	leaseUpdates chan leaseUpdate
	provided     Leases
	// filtered has the indexes of the bridges that filter by their own option. It is nil while the sysctls do that.
	filtered map[int]bool
}

// Service returns the service. When it stops, the links stay as they are.
func (u Uplink) Service() graph.Service {
	r := &reconciler{Uplink: u, links: map[string]*managedLink{}, leaseUpdates: make(chan leaseUpdate)}
	return graph.Service{
		Name:        "network",
		Description: "Brings up NICs, bonds, bridges and VLANs, with their addresses",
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
	var found findings
	var again <-chan time.Time // nil while nothing has failed
	backoff := retry.Backoff{First: time.Second, Max: 5 * time.Minute}
	reconcile := func() {
		found, again = r.reconcile(ctx), nil
		// No link's event tells of a USB adapter that has no driver.
		if found.faults == nil && found.unnamedFaults == nil && len(r.links) > 0 {
			backoff.Reset()
			return
		}
		again = time.After(backoff.Next()) // a fault can pass without any event
	}
	reconcile()
	for {
		if err := r.publish(ctx, found); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case update, open := <-links:
			if !open {
				return errors.Join(ctx.Err(), errReportsEnded)
			}
			if r.isConcerned(update) {
				reconcile()
			}
		case _, open := <-addresses: // the kernel configures IPv6 by itself, and that only needs publishing
			if !open {
				return errors.Join(ctx.Err(), errReportsEnded)
			}
		case update := <-r.leaseUpdates:
			update.link.lease = update.lease
			reconcile()
		case <-again:
			reconcile()
		case plan := <-plans:
			r.given = plan
			reconcile()
		}
	}
}

func (r *reconciler) isConcerned(update netlink.LinkUpdate) bool {
	if update.Family == unix.AF_BRIDGE { // such a report on a bridge's port does not say what type of link that is
		return false
	}
	isOtherBridge := update.Type() == "bridge" && len(r.plan.Bridges) > 0 && !r.filtered[update.Attrs().Index]
	return isOtherBridge || r.isNIC(update.Link) || r.links[update.Attrs().Name] != nil
}

var errReportsEnded = errors.New("the kernel's reports on links ended")

// publish provides or withdraws the leases, and reports the faults of the last reconciliation as trouble.
func (r *reconciler) publish(ctx context.Context, found findings) error {
	leases := r.leases()
	leases.Warnings = found.warnings(r.plan)
	if len(leases.byLink) == 0 {
		r.State.Withdraw(ctx, found.whyNoAddress(r.plan, r.links))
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
	graph.Trouble(ctx, found.trouble(r.plan))
	return nil
}

// leases returns what the links that have an IPv4 address hold now. A BMC's NIC is left out: no other machine
// reaches its address, and its name and time servers are not the LAN's.
func (r *reconciler) leases() Leases {
	leases := Leases{byLink: map[int]lease{}, plan: r.plan}
	for _, m := range r.links {
		l := m.lease.withStatic(m.index, m.Addressing)
		if l.address.IsValid() && !m.isBMC {
			l.mtu = m.mtu
			l.ipv6 = ipv6Of(m.index, ranges.Parse(m.Addresses)...)
			l.lasting = lastingOn(m.index, m.Addresses)
			leases.byLink[m.index] = l
		} else if m.dhcp != nil && m.hasCarrier && !m.isBMC {
			leases.asking = append(leases.asking, m.index)
		}
	}
	slices.Sort(leases.asking)
	leases.Merged = leases.merge(netip.Addr{}, netip.Prefix{})
	return leases
}

// ipv6Of leaves out the floating addresses. A static /128 looks like one, and stays in.
func ipv6Of(index int, static ...netip.Prefix) []netip.Prefix {
	link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
	all, _ := netlink.AddrList(link, netlink.FAMILY_V6) // the link may have gone
	var prefixes []netip.Prefix
	for _, a := range all {
		if p := ranges.FromIPNet(a.IPNet); !floating.Is(a) || slices.Contains(static, p) {
			prefixes = append(prefixes, p)
		}
	}
	return prefixes
}
