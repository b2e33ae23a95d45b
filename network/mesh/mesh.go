// Package mesh routes containers' traffic to the other machines: through
// WireGuard, or straight over a LAN that they share.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/network/uplink"
)

// protocol marks our routes. The number is assigned to nobody.
const protocol = 75

// A Peer is another machine.
type Peer struct {
	Key                wgtypes.Key
	Address, LinkLocal netip.Addr
	// Ranges are its containers', in the order of the machine's own.
	Ranges []netip.Prefix
}

// Peers are all other machines, with this one's private key.
type Peers struct {
	Key wgtypes.Key
	All []Peer
}

// Mesh is the service "mesh".
type Mesh struct {
	Drivers  *graph.Value[*modules.Index]
	Settings *graph.Value[podnet.Settings]
	Bridge   graph.Key
	Uplink   *graph.Value[uplink.State]
	Peers    *graph.Value[Peers]
}

// Service returns the service. What it set up stays when it stops.
func (m Mesh) Service() graph.Service {
	return graph.Service{
		Name:    "mesh",
		Needs:   graph.Keys(m.Drivers, m.Settings, m.Bridge),
		Watches: graph.Keys(m.Uplink, m.Peers),
		Run: func(ctx context.Context) error {
			settings := m.Settings.Get(ctx)
			var applied []Peer
			for range graph.Changes(ctx, m.Uplink, m.Peers) {
				state, up := m.Uplink.Peek(ctx)
				peers, known := m.Peers.Peek(ctx)
				var err error
				switch link, _ := netlink.LinkByName(layout.MeshLink); {
				case !up || !known:
					continue
				case !settings.Own:
					graph.Describe(ctx, "left to a CNI plugin")
				case !settings.Encrypted:
					err = replaceRoutes(direct(settings, state, peers.All))
				case len(peers.All) > 0 || link != nil: // a lone machine is spared the driver
					if err = m.Drivers.Get(ctx).Load("wireguard"); err == nil {
						err = encrypt(settings, state, peers, applied)
					}
				}
				if err != nil {
					return err
				}
				applied = peers.All
				graph.Ready(ctx)
			}
			return nil
		},
	}
}

func route(link int, to netip.Prefix, via, source netip.Addr) netlink.Route {
	return netlink.Route{
		LinkIndex: link,
		Dst:       ranges.ToIPNet(to),
		Gw:        via.AsSlice(),
		Src:       source.AsSlice(),
		Protocol:  protocol,
		Priority:  100,
	}
}

// direct returns a route to each peer's containers. IPv6 has none until the peer has told its link-local address.
func direct(s podnet.Settings, state uplink.State, peers []Peer) (routes []netlink.Route) {
	for _, p := range peers {
		for i, to := range p.Ranges {
			via := p.LinkLocal
			if to.Addr().Is4() {
				via = p.Address
			}
			if via.IsValid() {
				routes = append(routes, route(state.Link, to, via, ranges.Gateway(s.Local[i])))
			}
		}
	}
	return routes
}

func replaceRoutes(wanted []netlink.Route) error {
	existing, err := netlink.RouteListFiltered(
		netlink.FAMILY_ALL,
		&netlink.Route{Protocol: protocol},
		netlink.RT_FILTER_PROTOCOL,
	)
	errs, kept := []error{err}, map[netip.Prefix]bool{}
	for _, r := range wanted {
		kept[ranges.FromIPNet(r.Dst)] = true
		if err := netlink.RouteReplace(&r); err != nil {
			errs = append(
				errs,
				fmt.Errorf("route %s through %s, which must be on this machine's LAN: %w", r.Dst, r.Gw, err),
			)
		}
	}
	for _, r := range existing {
		if !kept[ranges.FromIPNet(r.Dst)] {
			errs = append(errs, netlink.RouteDel(&r))
		}
	}
	return errors.Join(errs...)
}

// encrypt leaves alone the peers that are as applied, so that their sessions go on.
func encrypt(s podnet.Settings, state uplink.State, peers Peers, applied []Peer) error {
	link := &netlink.Wireguard{LinkAttrs: netlink.NewLinkAttrs()}
	link.Name = layout.MeshLink
	if err := podnet.EnsureLink(link, s.MTU(state.MTU)); errors.Is(err, unix.EOPNOTSUPP) {
		return errors.New("the cluster's pod network is wireguard, which the host's kernel lacks; use the driver qemu")
	} else if err != nil {
		return err
	}
	client, err := wgctrl.New()
	if err != nil {
		return err
	}
	defer client.Close()
	device, err := client.Device(layout.MeshLink)
	if err != nil {
		return fmt.Errorf("read WireGuard's settings: %w", err)
	}
	config := wgtypes.Config{
		PrivateKey: &peers.Key,
		ListenPort: new(layout.WireGuardPort),
		Peers:      changes(device.Peers, applied, peers.All),
	}
	if err := client.ConfigureDevice(layout.MeshLink, config); err != nil {
		return fmt.Errorf("set WireGuard up: %w", err)
	}
	var errs []error
	var routes []netlink.Route
	for i, local := range s.Local {
		// Masquerading picks the link's address, and peers take only sources in this machine's range.
		errs = append(errs, podnet.AddAddress(link, ranges.Single(ranges.Gateway(local))))
		routes = append(routes, route(link.Index, s.All[i], netip.Addr{}, ranges.Gateway(local)))
	}
	return errors.Join(append(errs, replaceRoutes(routes))...)
}

func changes(existing []wgtypes.Peer, applied, wanted []Peer) (configs []wgtypes.PeerConfig) {
	before, kept := map[wgtypes.Key]Peer{}, map[wgtypes.Key]bool{}
	for _, p := range applied {
		before[p.Key] = p
	}
	for _, p := range wanted {
		if kept[p.Key] = true; reflect.DeepEqual(before[p.Key], p) {
			continue
		}
		c := wgtypes.PeerConfig{
			PublicKey:         p.Key,
			ReplaceAllowedIPs: true,
			Endpoint:          net.UDPAddrFromAddrPort(netip.AddrPortFrom(p.Address, layout.WireGuardPort)),
		}
		for _, r := range p.Ranges {
			c.AllowedIPs = append(c.AllowedIPs, *ranges.ToIPNet(r))
		}
		configs = append(configs, c)
	}
	for _, p := range existing {
		if !kept[p.PublicKey] {
			configs = slices.Insert(configs, 0, wgtypes.PeerConfig{PublicKey: p.PublicKey, Remove: true})
		}
	}
	return configs
}
