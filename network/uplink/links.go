package uplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
)

// A managed link is one that has been set up. It is remembered from one run of the service to the next.
type managed struct {
	wish
	index int
	// mtu is the link's at the last look, and ownMTU the one that it came with.
	mtu, ownMTU int
	hasCarrier  bool

	lease lease
	dhcp  *client
	// stop ends the DHCP client, and waits for it.
	stop func()
}

func (m *managed) stopDHCP() {
	if m.dhcp != nil {
		m.stop()
		m.dhcp = nil
	}
}

func (u Uplink) isCard(link netlink.Link) bool {
	return link.Type() == u.LinkType && link.Attrs().EncapType == "ether"
}

// reconcile makes the links as planned, as far as it can.
func (r *run) reconcile(ctx context.Context) error {
	links, err := netlink.LinkList()
	if err != nil {
		return fmt.Errorf("list the links: %w", err)
	}
	wishes, err := r.plan.wishes(
		slices.DeleteFunc(slices.Clone(links), func(link netlink.Link) bool { return !r.isCard(link) }),
	)
	errs := []error{err}
	for name, m := range r.links {
		i := slices.IndexFunc(links, func(link netlink.Link) bool { return link.Attrs().Index == m.index })
		if i >= 0 &&
			slices.ContainsFunc(
				wishes,
				func(w wish) bool { return w.name == name && reflect.DeepEqual(w.recipe, m.recipe) },
			) {
			continue
		}
		m.stopDHCP()
		if delete(r.links, name); i >= 0 {
			errs = append(errs, m.release(links[i]))
		}
	}
	for _, w := range wishes {
		if err := r.fulfil(ctx, w); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", w.name, err))
		}
	}
	return errors.Join(errs...)
}

// release deletes a link that was made, and leaves a card with no address, for a bond.
func (m *managed) release(link netlink.Link) error {
	if m.recipe != nil {
		if err := netlink.LinkDel(link); !errors.Is(err, unix.ENODEV) { // a VLAN goes with its bond
			return err
		}
		return nil
	}
	addresses, err := netlink.AddrList(link, netlink.FAMILY_V4)
	errs := []error{err}
	for _, a := range slices.Backward(addresses) {
		errs = append(errs, netlink.AddrDel(link, &a))
	}
	errs = append(errs, netlink.LinkSetMTU(link, m.ownMTU))
	return errors.Join(errs...)
}

func (r *run) fulfil(ctx context.Context, w wish) error {
	m := r.links[w.name]
	var unmade error
	if m == nil && w.recipe != nil {
		unmade = w.recipe.make(w.name)
	}
	link, err := netlink.LinkByName(w.name)
	if err != nil {
		return cmp.Or(unmade, err)
	}
	attrs := link.Attrs()
	if attrs.Group != layout.UplinkGroup { // before it is up
		if err := netlink.LinkSetGroup(link, layout.UplinkGroup); err != nil {
			return fmt.Errorf("set its device group: %w", err)
		}
	}
	if m == nil {
		m = &managed{wish: wish{name: w.name, recipe: w.recipe}, index: attrs.Index, ownMTU: attrs.MTU}
		r.links[w.name] = m
	}
	if m.mtu = attrs.MTU; len(w.recipe.members()) > 0 {
		unmade = checkMembers(link, w.recipe.on)
	}
	// A link that is only partly as wanted may still be the one way to reach the node.
	configureErr := m.configure(link, w.Addressing)
	dhcpErr := r.keepDHCP(ctx, m, link)
	return errors.Join(unmade, configureErr, dhcpErr)
}

func (r *recipe) members() []string {
	if r == nil || r.vlan != 0 {
		return nil
	}
	return r.on
}

func checkMembers(bond netlink.Link, names []string) error {
	for _, name := range names {
		if member, err := netlink.LinkByName(name); err != nil || member.Attrs().MasterIndex != bond.Attrs().Index {
			return fmt.Errorf("the bond did not take %s; see the kernel's log", name)
		}
	}
	return nil
}

func (m *managed) configure(link netlink.Link, a config.Addressing) error {
	attrs, errs := link.Attrs(), []error{applySLAAC(link, a.SLAAC == nil || *a.SLAAC)}
	if a.MTU != m.MTU {
		m.stopDHCP() // which sets the MTU too
	}
	if mtu := cmp.Or(a.MTU, m.ownMTU); (a.MTU != 0 || m.MTU != 0) && attrs.MTU != mtu {
		if err := netlink.LinkSetMTU(link, mtu); err != nil {
			errs = append(errs, fmt.Errorf("set the MTU to %d: %w", mtu, err))
		} else {
			m.mtu = mtu
		}
	}
	if attrs.Flags&net.FlagUp == 0 {
		errs = append(errs, netlink.LinkSetUp(link))
	}
	if !a.UsesDHCP() || !slices.Equal(a.Addresses, m.Addresses) {
		m.stopDHCP() // a static address may have been the leased one too
	}
	errs = append(errs, applyStatic(link, m.Addressing, a))
	m.Addressing = a
	return errors.Join(errs...)
}

func (r *run) keepDHCP(ctx context.Context, m *managed, link netlink.Link) error {
	hasCarrier, hadCarrier := link.Attrs().RawFlags&unix.IFF_RUNNING != 0, m.hasCarrier
	switch m.hasCarrier = hasCarrier; {
	case !m.UsesDHCP():
		m.lease = lease{}
		return apply(link, lease{})
	case hasCarrier && m.dhcp == nil:
		ctx, cancel := context.WithCancel(ctx)
		dhcp, done := &client{link: link, keepMTU: m.MTU != 0, carrier: make(chan struct{}, 1), report: func(l lease) {
			select {
			case r.grants <- grant{m, l}:
			case <-ctx.Done():
			}
		}}, make(chan struct{})
		m.dhcp, m.stop = dhcp, func() { cancel(); <-done }
		go func() { dhcp.run(ctx); close(done) }()
	case hasCarrier && !hadCarrier && len(m.dhcp.carrier) == 0:
		m.dhcp.carrier <- struct{}{}
	}
	return nil
}
