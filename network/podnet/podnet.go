// Package podnet prepares the machine for pods: a bridge through CNI, forwarding, masquerading, and the local address
// of their DNS server. Package mesh connects them to the pods of other machines.
package podnet

import (
	"context"
	"net/netip"
	"os"
	"slices"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/kernel/sysctl"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/network/uplink"
)

// wireGuardOverhead is the size of the headers around a packet in the tunnel: WireGuard's, UDP's and IPv4's.
const wireGuardOverhead = 32 + 8 + 20

// Settings describe the pod network. Each list has one range for each address family, in the same order.
type Settings struct {
	// All are the ranges of the whole cluster's pods, and Local this machine's parts of them. Traffic within All keeps
	// its source address.
	Local, All []netip.Prefix
	// Services are the ranges of Services, which the service proxy translates.
	Services []netip.Prefix
	// Own is false where somebody else's CNI plugin gives pods their network.
	Own bool
	// Encrypted sends the traffic between machines through WireGuard.
	Encrypted bool
}

// MTU returns the pods' MTU, given that of the machine's link.
func (s Settings) MTU(link int) int {
	if s.Encrypted {
		return link - wireGuardOverhead
	}
	return link
}

// DNSAddress returns where pods with addresses in these ranges find their DNS server.
func DNSAddress(all []netip.Prefix) netip.Addr {
	if slices.ContainsFunc(all, func(p netip.Prefix) bool { return p.Addr().Is4() }) {
		return netip.MustParseAddr(layout.DNSAddress)
	}
	return netip.MustParseAddr(layout.DNSAddress6)
}

// Ready says that pods can be given a network. Its content is the directory of CNI's configuration.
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

// Service returns the service. What it has set up stays when it stops, so pods keep their network.
func (n Network) Service() graph.Service {
	return graph.Service{
		Name:        "pod-network",
		Description: "Sets up the pods' bridge, forwarding and masquerading",
		Reason:      reason.PodNetworkFailed,
		Needs:       graph.Keys(n.Drivers, n.Settings, n.Data),
		Watches:     graph.Keys(n.Uplink),
		Provides:    graph.Keys(n.Ready),
		Run:         n.run,
	}
}

func (n Network) run(ctx context.Context) error {
	s := n.Settings.Get(ctx)
	if err := prepare(n.Drivers.Get(ctx), s); err != nil {
		return err
	}
	cni := cniDirs{config: layout.CNIConfig, plugins: layout.AllCNIPlugins}
	if !s.Own {
		if err := cni.remove(); err != nil {
			return err
		}
		n.Ready.Provide(ctx, layout.CNIConfig)
		return nil
	}
	if _, err := n.Reaper.Run(ctx, nftRules(s), "nft", "-f", "-"); err != nil {
		return err
	}
	mtu := 0 // the link's, once the bridge has been set up for it
	for state, up := range n.Uplink.Watch(ctx) {
		if !up || state.MTU == mtu {
			continue
		}
		if err := addBridge(s, s.MTU(state.MTU)); err != nil {
			return err
		}
		if err := cni.write(graph.Log(ctx), cniConfig(s.Local, s.MTU(state.MTU))); err != nil {
			return err
		}
		if mtu == 0 {
			n.Ready.Provide(ctx, layout.CNIConfig)
		}
		mtu = state.MTU
	}
	return nil
}

// prepare sets up what pods need whichever CNI plugin gives them their network.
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
	// Without br_netfilter, traffic between two pods would bypass Services' NAT and network policies. It starts with
	// bridge-nf-call on, which only package uplink changes.
	parameters := map[string]string{"net.ipv4.ip_forward": "1"}
	if err := os.MkdirAll(layout.CNIConfig, 0o755); err != nil {
		return err
	}
	if err := AddDNSAddress(DNSAddress(s.All)); err != nil {
		return err
	}
	for _, local := range s.Local {
		if local.Addr().Is6() {
			names = append(names, "nft_fib_ipv6", "nft_reject_ipv6")
			parameters["net.ipv6.conf.all.forwarding"] = "1"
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
