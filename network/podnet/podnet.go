// Package podnet prepares the machine for containers: a bridge through CNI,
// forwarding, masquerading, and the local address of their DNS server.
package podnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/kernel/sysctl"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/network/uplink"
)

// wireGuardOverhead is its headers with UDP's and IPv4's.
const wireGuardOverhead = 32 + 8 + 20

// masqueradeMark is the bit that kube-proxy sets on a packet whose source is to be translated.
const masqueradeMark = 0x4000

// Settings are the containers' addresses, one range for each family.
type Settings struct {
	// Local are this machine's parts of All. Traffic within All keeps its source.
	Local, All []netip.Prefix
	// Services are addresses that a proxy translates.
	Services []netip.Prefix
	// Own is false where somebody else's CNI plugin gives containers their network.
	Own       bool
	Encrypted bool
}

// MTU returns the containers', given the link's.
func (s Settings) MTU(link int) int {
	if s.Encrypted {
		return link - wireGuardOverhead
	}
	return link
}

// DNSAddress is where containers with addresses in these ranges find their DNS server.
func DNSAddress(all []netip.Prefix) netip.Addr {
	if slices.ContainsFunc(all, func(p netip.Prefix) bool { return p.Addr().Is4() }) {
		return netip.MustParseAddr(layout.DNSAddress)
	}
	return netip.MustParseAddr(layout.DNSAddress6)
}

// Ready says that containers can be given a network, and names the folder of CNI's configuration.
type Ready string

// Network is the service "pod-network".
type Network struct {
	Reaper   *process.Reaper
	Drivers  *graph.Value[*modules.Index]
	Settings *graph.Value[Settings]
	Data     graph.Key
	Uplink   *graph.Value[uplink.State]
	Ready    *graph.Value[Ready]
}

// Service returns the service. What it set up stays when it stops.
func (n Network) Service() graph.Service {
	return graph.Service{
		Name:     "pod-network",
		Needs:    graph.Keys(n.Drivers, n.Settings, n.Data),
		Watches:  graph.Keys(n.Uplink),
		Provides: graph.Keys(n.Ready),
		Run:      n.run,
	}
}

func (n Network) run(ctx context.Context) error {
	s := n.Settings.Get(ctx)
	if err := prepare(n.Drivers.Get(ctx), s); err != nil {
		return err
	}
	if !s.Own {
		n.Ready.Provide(ctx, layout.OtherCNI+"/net.d")
		return nil
	}
	if _, err := n.Reaper.Run(ctx, rules(s), "nft", "-f", "-"); err != nil {
		return err
	}
	mtu := 0
	for state, up := range n.Uplink.Watch(ctx) {
		if !up || state.MTU == mtu {
			continue
		}
		if err := addBridge(s, s.MTU(state.MTU)); err != nil {
			return err
		}
		if err := writeCNIConfig(s.Local, s.MTU(state.MTU)); err != nil {
			return err
		}
		if mtu == 0 {
			n.Ready.Provide(ctx, layout.CNIConfig)
		}
		mtu = state.MTU
	}
	return nil
}

func prepare(drivers *modules.Index, s Settings) error {
	// The kernel would ask for all but br_netfilter itself, at the cost of a modprobe each.
	names := []string{
		"br_netfilter",
		"veth",
		"nf_conntrack_netlink",
		"nft_chain_nat",
		"nft_ct",
		"nft_masq",
		"nft_nat",
		"nft_numgen",
		"nft_fib_ipv4",
		"nft_reject_ipv4",
	}
	// Without bridge-nf-call, traffic between two pods would bypass Services' NAT and network policies.
	parameters := map[string]string{"net.ipv4.ip_forward": "1", "net.bridge.bridge-nf-call-iptables": "1"}
	if err := os.MkdirAll(layout.Opt+"/cni/bin", 0o755); err != nil {
		return err
	}
	if err := os.MkdirAll(layout.OtherCNI+"/net.d", 0o755); err != nil {
		return err
	}
	if err := AddDNSAddress(DNSAddress(s.All)); err != nil {
		return err
	}
	for _, local := range s.Local {
		if local.Addr().Is6() {
			names = append(names, "nft_fib_ipv6", "nft_reject_ipv6")
			parameters["net.ipv6.conf.all.forwarding"], parameters["net.bridge.bridge-nf-call-ip6tables"] = "1", "1"
			// The node goes by this address, whoever makes the pods' network.
			if err := AddAddress(loopback(), ranges.Single(ranges.Gateway(local))); err != nil {
				return err
			}
		}
	}
	if err := drivers.Load(names...); err != nil {
		return err
	}
	return sysctl.Set(parameters)
}

func rules(s Settings) (text []byte) {
	for i, local := range s.Local {
		family, groups := "ip6", "ff00::/8"
		if local.Addr().Is4() {
			family, groups = "ip", "224.0.0.0/4"
		}
		text = fmt.Appendf(text, `
add table %[1]s keelson-pods
flush table %[1]s keelson-pods
add chain %[1]s keelson-pods postrouting { type nat hook postrouting priority srcnat; }
add rule %[1]s keelson-pods postrouting %[1]s saddr %[2]s %[1]s daddr != { %[3]s, %[4]s } masquerade fully-random
`, family, local, s.All[i], groups)
		if s.Encrypted { // so that nobody on the LAN can pass for a pod
			text = fmt.Appendf(text, `
add chain %[1]s keelson-pods prerouting { type filter hook prerouting priority raw; }
add rule %[1]s keelson-pods prerouting %[1]s saddr %[2]s iifname != { lo, %[3]s, %[4]s } drop
`, family, s.All[i], layout.PodBridge, layout.MeshLink)
		} else if local.Addr().Is6() {
			// For what it marks, the service proxy would pick an IPv6 address of the LAN, which no firewall knows.
			text = fmt.Appendf(text, `
add chain ip6 keelson-pods services { type nat hook postrouting priority srcnat - 1; }
add rule ip6 keelson-pods services oifgroup %d ip6 daddr %s meta mark & %#x != 0 snat to %s fully-random
`, layout.UplinkGroup, s.All[i], masqueradeMark, ranges.Gateway(local))
		}
	}
	return text
}

func addBridge(s Settings, mtu int) error {
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
	// A bridge without an address of its own changes it as pods come and go.
	bridge.Name, bridge.HardwareAddr = layout.PodBridge, net.HardwareAddr{0x0a, 'k', 'e', 'e', 'l', 0}
	if err := EnsureLink(bridge, mtu); err != nil {
		return err
	}
	var errs []error
	for i, local := range s.Local {
		errs = append(errs, AddAddress(bridge, netip.PrefixFrom(ranges.Gateway(local), local.Bits())))
		// What has no better route must not leave by the default one, unencrypted.
		errs = append(
			errs,
			netlink.RouteReplace(
				&netlink.Route{Dst: ranges.ToIPNet(s.All[i]), Type: unix.RTN_UNREACHABLE, Priority: 4096},
			),
		)
		if local.Addr().
			Is6() { // with no default route, the machine's own connections would fail before they are translated
			errs = append(
				errs,
				netlink.RouteReplace(
					&netlink.Route{
						Dst:       ranges.ToIPNet(s.Services[i]),
						LinkIndex: bridge.Index,
						Src:       ranges.Gateway(local).AsSlice(),
					},
				),
			)
		}
	}
	return errors.Join(errs...)
}

// EnsureLink makes a link unless it exists, brings it up, and fills in its index.
func EnsureLink(link netlink.Link, mtu int) error {
	err := netlink.LinkAdd(link)
	if errors.Is(err, unix.EEXIST) {
		var existing netlink.Link
		if existing, err = netlink.LinkByName(link.Attrs().Name); err == nil {
			link.Attrs().Index = existing.Attrs().Index
		}
	}
	if err == nil {
		err = netlink.LinkSetMTU(link, mtu)
	}
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("set up the link %s: %w", link.Attrs().Name, err)
	}
	return nil
}

// AddAddress gives a link an address that is usable at once.
func AddAddress(link netlink.Link, p netip.Prefix) error {
	a := &netlink.Addr{IPNet: ranges.ToIPNet(p), Flags: unix.IFA_F_NODAD}
	if p.Addr().IsLinkLocalUnicast() {
		a.Scope = unix.RT_SCOPE_HOST // so that it is never picked as a source
	}
	if err := netlink.AddrReplace(link, a); err != nil {
		return fmt.Errorf("add %s to %s: %w", p, link.Attrs().Name, err)
	}
	return nil
}

func loopback() netlink.Link { return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}} }

// AddDNSAddress puts the address on the loopback link.
func AddDNSAddress(address netip.Addr) error { return AddAddress(loopback(), ranges.Single(address)) }
