// Package mesh routes the pods' traffic to the other machines: through WireGuard, or straight over a LAN that they
// share.
package mesh

import (
	"context"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/uplink"
)

const (
	// routeProtocol tells this package's routes from all others. The number is assigned to nobody.
	routeProtocol = 75
	routeMetric   = 100
)

// A Peer is another machine.
type Peer struct {
	// Key is its public key for WireGuard.
	Key wgtypes.Key
	// Address is its IPv4 address on the LAN, and LinkLocal its IPv6 link-local address there, if that is known.
	Address, LinkLocal netip.Addr
	// Ranges are the addresses of its pods, in the same order of families as this machine's.
	Ranges []netip.Prefix
	// IPv6 is its own address, if that is to be reached as its pods are. A machine without IPv6 has no other way there.
	IPv6 netip.Addr
}

// Peers are all the other machines.
type Peers struct {
	// Key is this machine's private key for WireGuard.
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

// Service returns the service. Its routes and its link stay when it stops, so pods keep their network.
func (m Mesh) Service() graph.Service {
	return graph.Service{
		Name:        "mesh",
		Description: "Routes the pods' traffic to the other nodes",
		Reason:      reason.PodNetworkFailed,
		Needs:       graph.Keys(m.Drivers, m.Settings, m.Bridge),
		Watches:     graph.Keys(m.Uplink, m.Peers),
		Run:         m.run,
	}
}

func (m Mesh) run(ctx context.Context) error {
	var applied []Peer
	for range graph.Changes(ctx, m.Uplink, m.Peers) {
		state, up := m.Uplink.Peek(ctx)
		peers, known := m.Peers.Peek(ctx)
		if !up || !known {
			continue
		}
		if err := m.apply(ctx, state, peers, applied); err != nil {
			return err
		}
		applied = peers.All
		graph.Ready(ctx)
	}
	return nil
}

func (m Mesh) apply(ctx context.Context, state uplink.State, peers Peers, applied []Peer) error {
	settings := m.Settings.Get(ctx)
	if !settings.Own {
		graph.Describe(ctx, "left to a CNI plugin")
		return nil
	}
	if !settings.Encrypted {
		return replaceRoutes(directRoutes(settings, state, peers.All))
	}
	link, _ := netlink.LinkByName(layout.MeshLink) // nil if there is none
	if len(peers.All) == 0 && link == nil {
		return nil // a lone machine is spared the driver
	}
	if err := m.Drivers.Get(ctx).Load("wireguard"); err != nil {
		return err
	}
	return setUpWireGuard(settings, state, peers, applied)
}
