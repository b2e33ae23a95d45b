package mesh

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"reflect"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/network/uplink"
)

// setUpWireGuard makes the link, gives it the peers, and routes all other machines' pods through it.
// The peers in applied are those that it was last given.
func setUpWireGuard(s podnet.Settings, state uplink.State, peers Peers, applied []Peer) error {
	link := &netlink.Wireguard{LinkAttrs: netlink.NewLinkAttrs()}
	link.Name = layout.MeshLink
	err := podnet.EnsureLink(link, s.MTU(state.MTU))
	if errors.Is(err, unix.EOPNOTSUPP) {
		return errors.New("the cluster's pod network is wireguard, which the host's kernel lacks; use the driver qemu")
	}
	if err != nil {
		return err
	}
	if err := configurePeers(peers, applied); err != nil {
		return err
	}
	var errs []error
	var routes []netlink.Route
	for i, local := range s.Local {
		// Masquerading picks the link's address, and peers accept only sources in this machine's range.
		errs = append(errs, podnet.AddAddress(link, ranges.Single(ranges.Gateway(local))))
		routes = append(routes, newRoute(link.Index, s.All[i], netip.Addr{}, ranges.Gateway(local)))
	}
	for _, peer := range peers.All {
		routes = append(routes, hostRoutes(s, link.Index, peer, netip.Addr{})...)
	}
	errs = append(errs, replaceRoutes(routes))
	return errors.Join(errs...)
}

func configurePeers(peers Peers, applied []Peer) error {
	client, err := wgctrl.New()
	if err != nil {
		return err
	}
	defer client.Close()
	device, err := client.Device(layout.MeshLink)
	if err != nil {
		return fmt.Errorf("read WireGuard's settings: %w", err)
	}
	settings := wgtypes.Config{
		PrivateKey: &peers.Key,
		ListenPort: new(layout.WireGuardPort),
		Peers:      peerChanges(device.Peers, applied, peers.All),
	}
	if err := client.ConfigureDevice(layout.MeshLink, settings); err != nil {
		return fmt.Errorf("set WireGuard up: %w", err)
	}
	return nil
}

// peerChanges returns the removals, and then the peers that are new or have changed. It leaves out those that are as
// they were applied, so that their sessions go on.
func peerChanges(existing []wgtypes.Peer, applied, wanted []Peer) []wgtypes.PeerConfig {
	before := map[wgtypes.Key]Peer{}
	for _, peer := range applied {
		before[peer.Key] = peer
	}
	var removals, updates []wgtypes.PeerConfig
	isWanted := map[wgtypes.Key]bool{}
	for _, peer := range wanted {
		isWanted[peer.Key] = true
		if !reflect.DeepEqual(before[peer.Key], peer) {
			updates = append(updates, peerConfig(peer))
		}
	}
	for _, peer := range existing {
		if !isWanted[peer.PublicKey] {
			removals = append(removals, wgtypes.PeerConfig{PublicKey: peer.PublicKey, Remove: true})
		}
	}
	return append(removals, updates...)
}

func peerConfig(peer Peer) wgtypes.PeerConfig {
	c := wgtypes.PeerConfig{
		PublicKey:         peer.Key,
		ReplaceAllowedIPs: true,
		Endpoint:          net.UDPAddrFromAddrPort(netip.AddrPortFrom(peer.Address, layout.WireGuardPort)),
	}
	for _, r := range peer.Ranges {
		c.AllowedIPs = append(c.AllowedIPs, *ranges.ToIPNet(r))
	}
	if peer.IPv6.IsValid() {
		c.AllowedIPs = append(c.AllowedIPs, *ranges.ToIPNet(ranges.Single(peer.IPv6)))
	}
	return c
}
