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

// Kubernetes configures the cluster's addresses and upstream's components.
type Kubernetes struct {
	// An IPv4 range (/8 to /24), an IPv6 range (/32 to /64), or one of each; `10.244.0.0/16` by default.
	// Each node takes a /24 and a /64, which limits the number of nodes. Fixed.
	PodCIDRs []string `json:"podCIDRs"`
	// The same families in the same order: /12 to /24, and /108 to /120; `10.96.0.0/16` by default.
	// The first is Services' default. Fixed.
	ServiceCIDRs []string `json:"serviceCIDRs"`
	// How pods reach those of other nodes: `wireguard`, the default, `routed`, or `none` for a CNI plugin of your own. Fixed.
	PodNetwork string `json:"podNetwork,omitempty"`
	// `false` switches the service proxy off. Fixed.
	Proxy *bool `json:"proxy,omitempty"`
	// `false` switches cluster DNS off. Fixed.
	DNS *bool `json:"dns,omitempty"`
	// The IPv4 range of the address that a node with several goes by. One with none in it waits, and says so.
	NodeSubnet string `json:"nodeSubnet,omitempty"`
	// A free address of the controllers' LAN, which one that works holds, for clients of the apiserver.
	VirtualIP string `json:"virtualIP,omitempty"`
	// Up to 64 more names and addresses for the apiservers' certificates.
	ExtraSANs []string `json:"extraSANs,omitempty"`
	// Up to 64 free ranges of the nodes' LAN, for Services of type LoadBalancer:
	// `192.0.2.240/28`, or `192.0.2.240-192.0.2.250`.
	LoadBalancerCIDRs []string `json:"loadBalancerCIDRs,omitempty"`
	// The DNS suffix of Services; `cluster.local` by default. Fixed.
	ClusterDomain string `json:"clusterDomain,omitempty"`
	// `30000-32767` by default. It must hold none of the node's own ports.
	NodePortRange string `json:"nodePortRange,omitempty"`
	// Upstream's feature gates, for all components.
	FeatureGates map[string]bool `json:"featureGates,omitempty"`
	Admission    Admission       `json:"admission,omitzero"`
	OIDC         *OIDC           `json:"oidc,omitempty"`
	// The first is in new service-account tokens. Tokens of the others, and of the default issuer, stay good.
	ServiceAccountIssuers []string  `json:"serviceAccountIssuers,omitempty"`
	ExtraArgs             ExtraArgs `json:"extraArgs,omitzero"`
	// The content of files that flags and fields can name as `/run/keelson/files/NAME`. A worker gets only those that its kubelet names.
	Files map[string]Secret `json:"files,omitempty"`
	Etcd  *Etcd             `json:"etcd,omitempty"`
	KMS   *KMS              `json:"kms,omitempty"`
	// An `audit.k8s.io/v1` Policy, with its `apiVersion` and `kind`, in place of Keelson's.
	AuditPolicy Object `json:"auditPolicy,omitempty"`
	// `true` has each apiserver answer `/readyz` and `/livez` to callers without credentials, such as load balancers.
	OpenHealthChecks bool `json:"openHealthChecks,omitempty"`
	// Fields of upstream's KubeletConfiguration.
	Kubelet Object `json:"kubelet,omitempty"`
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
	k.ClusterDomain, k.NodePortRange = cmp.Or(
		usualDomain(k.ClusterDomain),
		"cluster.local",
	), cmp.Or(
		k.NodePortRange,
		"30000-32767",
	)
}

// checkFree reports whether a node can have an address.
func (k *Kubernetes) checkFree(address netip.Addr) error {
	for _, text := range slices.Concat(k.PodCIDRs, k.ServiceCIDRs, k.LoadBalancerCIDRs) {
		if s, ok := readSpan(text); ok && s.contains(address) {
			return fmt.Errorf("%s is in the cluster's range %s", address, s)
		}
	}
	if address.String() == k.VirtualIP {
		return fmt.Errorf("%s is the virtual IP", address)
	}
	return nil
}

// lengths are the shortest and the longest prefix that a range may have.
type lengths struct{ min4, max4, min6, max6 int }

func (k *Kubernetes) check(fault faults) {
	var taken []namedRange
	claim := func(field, what string, s span) {
		if i := slices.IndexFunc(taken, func(t namedRange) bool { return t.overlaps(s) }); i >= 0 {
			fault(field, fmt.Errorf("%s overlaps %s %s", s, taken[i].what, taken[i].span))
		}
		taken = append(taken, namedRange{s, what})
	}
	ranges := func(field, what string, list []string, limits lengths) (is4 []bool) {
		for _, text := range list[:min(len(list), maxListLength)] {
			p, err := parseRange(text, limits)
			if fault(field, err); err == nil {
				claim(field, what, spanOf(p))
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
			claim("nodeSubnet", "the nodes' subnet", spanOf(p))
			taken = taken[:len(taken)-1] // what follows belongs in it
		}
	}
	for _, text := range k.LoadBalancerCIDRs[:min(len(k.LoadBalancerCIDRs), maxListLength)] {
		s, err := parseSpan(text, lengths{16, 32, 64, 128})
		if fault("loadBalancerCIDRs", err); err == nil {
			claim("loadBalancerCIDRs", "the load balancers' range", s)
		}
	}
	if address, err := netip.ParseAddr(
		k.VirtualIP,
	); err == nil && address.IsGlobalUnicast() && address.Zone() == "" &&
		!address.Is4In6() {
		claim("virtualIP", "the virtual IP", span{address, address})
	} else if k.VirtualIP != "" {
		fault("virtualIP", fmt.Errorf("%q is not a unicast address without a prefix length", k.VirtualIP))
	}
	for _, san := range k.ExtraSANs {
		if _, err := netip.ParseAddr(
			san,
		); err != nil &&
			(strings.Contains(san, ":") || !hostPattern.MatchString(strings.TrimPrefix(san, "*."))) {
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
	span
	what string
}

func parseRange(text string, limits lengths) (netip.Prefix, error) {
	p, err := netip.ParsePrefix(text)
	shortest, longest := limits.min6, limits.max6
	if p.Addr().Is4() {
		shortest, longest = limits.min4, limits.max4
	}
	switch {
	case isDashed(text):
		err = fmt.Errorf("%q must be written with a prefix length here, such as 192.0.2.0/24", text)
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
