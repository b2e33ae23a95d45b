// Package podnet prepares the machine for containers: a bridge through CNI,
// forwarding, masquerading, and the local address of their DNS server.
package podnet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/kernel/sysctl"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/process"
)

// Ranges are the containers' addresses.
type Ranges struct {
	// Local is this machine's part of All. Traffic within All keeps its source.
	Local, All netip.Prefix
}

// Ready says that containers can be given a network.
type Ready struct{}

// Network is the service "pod-network".
type Network struct {
	Reaper  *process.Reaper
	Drivers *graph.Value[*modules.Index]
	Ranges  *graph.Value[Ranges]
	Uplink  *graph.Value[uplink.State]
	Ready   *graph.Value[Ready]
}

// Service returns the service. What it set up stays when it stops.
func (n Network) Service() graph.Service {
	return graph.Service{Name: "pod-network", Needs: graph.Keys(n.Drivers, n.Ranges), Watches: graph.Keys(n.Uplink), Provides: graph.Keys(n.Ready), Run: n.run}
}

func (n Network) run(ctx context.Context) error {
	ranges := n.Ranges.Get(ctx)
	// The kernel would ask for all but br_netfilter itself, at the cost of a modprobe each.
	if err := n.Drivers.Get(ctx).Load("br_netfilter", "veth", "nf_conntrack_netlink", "nft_chain_nat", "nft_ct", "nft_masq",
		"nft_nat", "nft_numgen", "nft_fib_ipv4", "nft_reject_ipv4"); err != nil {
		return err
	}
	// Without bridge-nf-call, a reply between two pods would bypass a Service's NAT.
	if err := errors.Join(AddDNSAddress(), sysctl.Set(map[string]string{"net.ipv4.ip_forward": "1", "net.bridge.bridge-nf-call-iptables": "1"})); err != nil {
		return err
	}
	if _, err := n.Reaper.Run(ctx, fmt.Appendf(nil, masquerade, ranges.Local, ranges.All), "nft", "-f", "-"); err != nil {
		return err
	}
	mtu := 0
	for state, up := range n.Uplink.Watch(ctx) {
		if !up || state.MTU == mtu {
			continue
		}
		if err := writeCNIConfig(ranges.Local, state.MTU); err != nil {
			return err
		}
		if mtu == 0 {
			n.Ready.Provide(ctx, Ready{})
		}
		mtu = state.MTU
	}
	return nil
}

const masquerade = `
add table ip keelson-pods
flush table ip keelson-pods
add chain ip keelson-pods postrouting { type nat hook postrouting priority srcnat; }
add rule ip keelson-pods postrouting ip saddr %s ip daddr != { %s, 224.0.0.0/4 } masquerade fully-random
`

// AddDNSAddress puts [layout.DNSAddress] on the loopback link.
func AddDNSAddress() error {
	address, err := netlink.ParseAddr(layout.DNSAddress + "/32")
	if err != nil {
		return err
	}
	address.Scope = unix.RT_SCOPE_HOST // so that it is never picked as a source
	if err := netlink.AddrReplace(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}, address); err != nil {
		return fmt.Errorf("add the DNS address: %w", err)
	}
	return nil
}

type (
	cniList struct {
		CNIVersion string      `json:"cniVersion"`
		Name       string      `json:"name"`
		Plugins    []cniPlugin `json:"plugins"`
	}
	cniPlugin struct {
		Type             string          `json:"type"`
		Bridge           string          `json:"bridge,omitempty"`
		IsDefaultGateway bool            `json:"isDefaultGateway,omitempty"`
		HairpinMode      bool            `json:"hairpinMode,omitempty"`
		MTU              int             `json:"mtu,omitempty"`
		IPAM             *cniIPAM        `json:"ipam,omitempty"`
		Backend          string          `json:"backend,omitempty"`
		Capabilities     map[string]bool `json:"capabilities,omitempty"`
	}
	cniIPAM struct {
		Type    string       `json:"type"`
		Subnet  netip.Prefix `json:"subnet"`
		DataDir string       `json:"dataDir"`
	}
)

func writeCNIConfig(local netip.Prefix, mtu int) error {
	data, err := json.Marshal(cniList{"1.0.0", "keelson", []cniPlugin{
		// Allocations are ephemeral, like the sandboxes, so a power cut leaks none.
		{Type: "bridge", Bridge: "pods0", IsDefaultGateway: true, HairpinMode: true, MTU: mtu, IPAM: &cniIPAM{"host-local", local, layout.CNIAddresses}},
		{Type: "portmap", Backend: "nftables", Capabilities: map[string]bool{"portMappings": true}},
	}})
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(layout.CNIConfig, "10-keelson.conflist"), data, 0o644)
}
