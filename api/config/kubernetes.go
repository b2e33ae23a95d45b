package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// The values of [Kubernetes.PodNetwork].
const (
	PodNetworkWireGuard = "wireguard"
	PodNetworkRouted    = "routed"
	PodNetworkNone      = "none"
)

// Kubernetes configures the cluster's addresses and networking.
type Kubernetes struct {
	// PodCIDRs and ServiceCIDRs each hold an IPv4 range, an IPv6 range or one of
	// each, in the same order. The first family is the default.
	PodCIDRs     []string `json:"podCIDRs"`
	ServiceCIDRs []string `json:"serviceCIDRs"`
	// PodNetwork says how pods reach those of other nodes. With "none" a CNI plugin has to be installed.
	PodNetwork string `json:"podNetwork,omitempty"`
	// Proxy and DNS switch the service proxy and cluster DNS off when false.
	Proxy *bool `json:"proxy,omitempty"`
	DNS   *bool `json:"dns,omitempty"`
	// NodeSubnet picks the IPv4 address that a node with several goes by.
	NodeSubnet string `json:"nodeSubnet,omitempty"`
	// VirtualIP is an address on the nodes' LAN, which one healthy controller holds.
	VirtualIP string `json:"virtualIP,omitempty"`
	// ExtraSANs are further names and addresses in every apiserver's certificate.
	ExtraSANs []string `json:"extraSANs,omitempty"`
	// LoadBalancerCIDRs are ranges on the nodes' LAN, for Services of type LoadBalancer.
	LoadBalancerCIDRs []string `json:"loadBalancerCIDRs,omitempty"`
}

const maxListLength = 64

func (k *Kubernetes) setDefaults() {
	if len(k.PodCIDRs) == 0 {
		k.PodCIDRs = []string{"10.244.0.0/16"}
	}
	if len(k.ServiceCIDRs) == 0 {
		k.ServiceCIDRs = []string{"10.96.0.0/16"}
	}
	k.PodNetwork = cmp.Or(k.PodNetwork, PodNetworkWireGuard)
	k.Proxy, k.DNS = cmp.Or(k.Proxy, new(true)), cmp.Or(k.DNS, new(true))
}

// lengths are the shortest and the longest prefix that a range may have.
type lengths struct{ min4, max4, min6, max6 int }

func (k *Kubernetes) check(fault func(field string, err error)) {
	var taken []namedRange
	claim := func(field, what string, p netip.Prefix) {
		if i := slices.IndexFunc(taken, func(t namedRange) bool { return t.Overlaps(p) }); i >= 0 {
			fault(field, fmt.Errorf("%s overlaps %s %s", p, taken[i].what, taken[i].Prefix))
		}
		taken = append(taken, namedRange{p, what})
	}
	ranges := func(field, what string, list []string, limits lengths) (is4 []bool) {
		for _, text := range list[:min(len(list), maxListLength)] {
			p, err := parseRange(text, limits)
			if fault(field, err); err == nil {
				claim(field, what, p)
			}
			is4 = append(is4, !strings.Contains(text, ":"))
		}
		return is4
	}
	pods := ranges("podCIDRs", "the pod range", k.PodCIDRs, lengths{8, 24, 32, 64})
	services := ranges("serviceCIDRs", "the service range", k.ServiceCIDRs, lengths{12, 24, 108, 120})
	if len(pods) > 2 || len(pods) == 2 && pods[0] == pods[1] {
		fault("podCIDRs", errors.New("must have one range, or one of IPv4 and one of IPv6"))
	} else if !slices.Equal(pods, services) {
		fault("serviceCIDRs", errors.New("must have the same address families as podCIDRs, in the same order"))
	}
	if !slices.Contains([]string{"", PodNetworkWireGuard, PodNetworkRouted, PodNetworkNone}, k.PodNetwork) {
		fault("podNetwork", fmt.Errorf("is %q, and must be wireguard, routed or none", k.PodNetwork))
	}
	if k.NodeSubnet != "" {
		p, err := parseRange(k.NodeSubnet, lengths{1, 32, 1, 128})
		if err == nil && !p.Addr().Is4() {
			err = fmt.Errorf("%s is not an IPv4 range; nodes reach each other over IPv4", p)
		}
		if fault("nodeSubnet", err); err == nil {
			claim("nodeSubnet", "the nodes' subnet", p)
			taken = taken[:len(taken)-1] // what follows belongs in it
		}
	}
	ranges("loadBalancerCIDRs", "the load balancers' range", k.LoadBalancerCIDRs, lengths{16, 32, 64, 128})
	if address, err := netip.ParseAddr(k.VirtualIP); err == nil && address.IsGlobalUnicast() && address.Zone() == "" && !address.Is4In6() {
		claim("virtualIP", "the virtual IP", netip.PrefixFrom(address, address.BitLen()))
	} else if k.VirtualIP != "" {
		fault("virtualIP", fmt.Errorf("%q is not a unicast address without a prefix length", k.VirtualIP))
	}
	for _, san := range k.ExtraSANs {
		if _, err := netip.ParseAddr(san); err != nil && (strings.Contains(san, ":") || !hostPattern.MatchString(strings.TrimPrefix(san, "*."))) {
			fault("extraSANs", fmt.Errorf("%q is neither a host name nor an address", san))
		}
	}
	if len(k.ExtraSANs) > maxListLength {
		fault("extraSANs", fmt.Errorf("has more than %d entries", maxListLength))
	}
	if len(k.LoadBalancerCIDRs) > maxListLength {
		fault("loadBalancerCIDRs", fmt.Errorf("has more than %d entries", maxListLength))
	}
}

type namedRange struct {
	netip.Prefix
	what string
}

func parseRange(text string, limits lengths) (netip.Prefix, error) {
	p, err := netip.ParsePrefix(text)
	shortest, longest := limits.min6, limits.max6
	if p.Addr().Is4() {
		shortest, longest = limits.min4, limits.max4
	}
	switch {
	case !strings.Contains(text, "/"):
		err = fmt.Errorf("%q lacks a prefix length such as /16", text)
	case err != nil || p.Addr().Is4In6():
		err = fmt.Errorf("%q is not a range of addresses", text)
	case p != p.Masked():
		err = fmt.Errorf("%s has host bits set; the range is %s", p, p.Masked())
	case p.Bits() < shortest || p.Bits() > longest:
		err = fmt.Errorf("%s must have a prefix length from /%d to /%d", p, shortest, longest)
	default:
		return p, nil
	}
	return netip.Prefix{}, err
}
