package uplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/dhcp"
)

// A managedLink is one that the service has set up. It is remembered from one run of the service to the next.
type managedLink struct {
	// linkSpec is how the link was last configured.
	linkSpec
	index int
	// mtu is the link's MTU at the last look, and originalMTU the one that it came with.
	mtu, originalMTU int
	hasCarrier       bool
	// isPrepared says that a bridge has been given its options.
	isPrepared bool

	lease lease
	// dhcp is nil while no client runs. endDHCP ends the client, and waits for it.
	dhcp    *dhcpClient
	endDHCP func()
}

func (u Uplink) isNIC(link netlink.Link) bool {
	return link.Type() == u.LinkType && link.Attrs().EncapType == "ether"
}

// reconcile makes the links as planned, as far as it can. One that fails does not stop the others.
func (r *reconciler) reconcile(ctx context.Context) findings {
	links, err := netlink.LinkList()
	if err != nil {
		return findings{faults: fmt.Errorf("list the links: %w", err)}
	}
	found := findings{machine: r.takeInventory(links)}
	r.plan = r.given.withPlatform(found.machine)
	specs, err := r.plan.linkSpecs(found.machine)
	found.add(needed, err)
	found.add(needed, r.exemptBridges(ctx, links))
	for name, m := range r.links {
		i := slices.IndexFunc(links, func(link netlink.Link) bool { return link.Attrs().Index == m.index })
		exists := i >= 0
		if exists && slices.ContainsFunc(specs, m.isSameLink) {
			continue
		}
		m.stopDHCP()
		delete(r.links, name)
		if exists {
			found.add(m.use, m.release(links[i], links))
		}
	}
	for _, spec := range specs {
		if err := r.setUp(ctx, spec); err != nil {
			found.add(spec.use, fmt.Errorf("%s: %w", spec.name, err))
		}
	}
	return found
}

// release deletes a virtual link. It leaves a NIC with no address and its original MTU, ready to become a member.
func (m *managedLink) release(link netlink.Link, all []netlink.Link) error {
	if m.hasGuests(all) {
		return m.abandonBridge(link, all)
	}
	if m.virtual != nil {
		err := netlink.LinkDel(link)
		if errors.Is(err, unix.ENODEV) { // a VLAN goes with its bond
			return nil
		}
		return err
	}
	errs := []error{removeIPv4(link)}
	if m.portOf != "" {
		errs = append(errs, netlink.LinkSetNoMaster(link))
		setParameter("ipv6", link, "disable_ipv6", "0")
	}
	if m.isBMC {
		errs = append(errs, netlink.LinkSetDown(link))
	}
	errs = append(errs, netlink.LinkSetMTU(link, m.originalMTU))
	return errors.Join(errs...)
}

func removeIPv4(link netlink.Link) error {
	addresses, err := netlink.AddrList(link, netlink.FAMILY_V4)
	errs := []error{err}
	for _, a := range slices.Backward(addresses) {
		errs = append(errs, netlink.AddrDel(link, &a))
	}
	return errors.Join(errs...)
}

// setUp creates a link if need be, and configures it.
func (r *reconciler) setUp(ctx context.Context, spec linkSpec) error {
	m := r.links[spec.name]
	var createErr error
	if m == nil && spec.virtual != nil {
		createErr = spec.virtual.create(spec.name)
	}
	link, err := netlink.LinkByName(spec.name)
	if err != nil {
		return cmp.Or(createErr, err)
	}
	if spec.isBridge() && link.Type() != "bridge" {
		return errors.New("a link that is not a bridge has that name")
	}
	attrs := link.Attrs()
	// The firewall knows uplinks by their device group, so that is set before the link comes up.
	if attrs.Group != layout.UplinkGroup {
		if err := netlink.LinkSetGroup(link, layout.UplinkGroup); err != nil {
			return fmt.Errorf("set its device group: %w", err)
		}
	}
	if m == nil {
		m = &managedLink{
			linkSpec:    linkSpec{name: spec.name, virtual: spec.virtual, portOf: spec.portOf},
			index:       attrs.Index,
			originalMTU: attrs.MTU,
		}
		r.links[spec.name] = m
	}
	m.use, m.isBMC = spec.use, spec.isBMC
	if spec.portOf != "" {
		setParameter("ipv6", link, "disable_ipv6", "1") // the bridge has the same link-local address
	}
	if spec.isBridge() {
		createErr = r.reconcileBridge(m, link, spec)
		if link, err = netlink.LinkByIndex(m.index); err != nil {
			return err
		}
	}
	m.mtu = link.Attrs().MTU
	if members := spec.bondMembers(); len(members) > 0 {
		createErr = checkMembers(link, members)
	}
	// A link that is only partly as wanted may still be the one way to reach the node, so each step is tried.
	configureErr := m.configure(link, spec.Addressing)
	dhcpErr := r.reconcileDHCP(ctx, m, link)
	return errors.Join(createErr, configureErr, dhcpErr)
}

// configure takes the link from the addressing that it has to the wanted one.
func (m *managedLink) configure(link netlink.Link, wanted config.Addressing) error {
	errs := []error{applySLAAC(link, wanted.SLAAC == nil || *wanted.SLAAC)}
	errs = append(errs, m.configureMTU(link, wanted.MTU))
	if link.Attrs().Flags&net.FlagUp == 0 {
		errs = append(errs, netlink.LinkSetUp(link))
	}
	if !wanted.UsesDHCP() || !slices.Equal(wanted.Addresses, m.Addresses) {
		m.stopDHCP() // a static address may have been the leased one too
	}
	errs = append(errs, applyStatic(link, m.Addressing, wanted))
	m.Addressing = wanted
	return errors.Join(errs...)
}

// configureMTU takes the MTU from the configuration, where 0 leaves it to the NIC or to DHCP.
func (m *managedLink) configureMTU(link netlink.Link, wanted int) error {
	before := m.MTU
	if wanted != before {
		m.stopDHCP() // the client sets the MTU too
	}
	if wanted == 0 && before == 0 {
		return nil
	}
	mtu := cmp.Or(wanted, m.originalMTU)
	if link.Attrs().MTU == mtu {
		return nil
	}
	if err := netlink.LinkSetMTU(link, mtu); err != nil {
		return fmt.Errorf("set the MTU to %d: %w", mtu, err)
	}
	m.mtu = mtu
	return nil
}

// reconcileDHCP starts the link's DHCP client once there is a carrier, and wakes it when the carrier returns.
func (r *reconciler) reconcileDHCP(ctx context.Context, m *managedLink, link netlink.Link) error {
	hadCarrier := m.hasCarrier
	m.hasCarrier = link.Attrs().RawFlags&unix.IFF_RUNNING != 0 && !r.isCutOff(m)
	switch {
	case !m.UsesDHCP():
		m.lease = lease{}
		return applyLease(link, lease{})
	case m.hasCarrier && m.dhcp == nil:
		m.startDHCP(ctx, link, r.Memory, r.leaseUpdates)
	case m.hasCarrier && !hadCarrier:
		m.dhcp.carrier.Notify()
	}
	return nil
}

func (m *managedLink) startDHCP(
	ctx context.Context, link netlink.Link, memory *dhcp.Memory, updates chan<- leaseUpdate,
) {
	ctx, cancel := context.WithCancel(ctx)
	report := func(l lease) {
		select {
		case updates <- leaseUpdate{link: m, lease: l}:
		case <-ctx.Done():
		}
	}
	client := &dhcpClient{link: link, memory: memory, keepMTU: m.MTU != 0, report: report}
	done := make(chan struct{})
	m.dhcp = client
	client.noDefaultRoute = m.isBMC
	m.endDHCP = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		client.run(ctx)
	}()
}

func (m *managedLink) stopDHCP() {
	if m.dhcp != nil {
		m.endDHCP()
		m.dhcp = nil
	}
}
