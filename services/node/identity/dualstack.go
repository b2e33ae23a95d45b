package identity

import (
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/network/ranges"
)

// DualStack reports whether the cluster's pods have both IPv4 and IPv6.
func (id *Identity) DualStack() bool { return len(id.Cluster.Kubernetes.PodCIDRs) == 2 }

// UsableIPv6 returns a machine's IPv6 address if the cluster can know its node by that, or else an invalid one.
func (id *Identity) UsableIPv6(address netip.Addr) netip.Addr {
	plain := address.Is6() && !address.Is4In6() && address.Zone() == "" && address.IsGlobalUnicast()
	if !plain || !id.DualStack() || ranges.Contain(slices.Concat(id.ClusterPodRanges(), id.ServiceRanges()), address) {
		return netip.Addr{}
	}
	return address
}
