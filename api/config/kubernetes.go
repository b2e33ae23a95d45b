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
	// Services' ranges, of the same families as `podCIDRs` and in the same order:
	// /12 to /24, and /108 to /120; `10.96.0.0/16` by default.
	// The first is Services' default. Fixed.
	ServiceCIDRs []string `json:"serviceCIDRs"`
	// How pods reach those of other nodes: `wireguard`, the default, `routed`,
	// or `none` for a CNI plugin of your own. Fixed.
	PodNetwork string `json:"podNetwork,omitempty"`
	// `false` switches the service proxy off. Fixed.
	Proxy *bool `json:"proxy,omitempty"`
	// `false` switches cluster DNS off. Fixed.
	DNS *bool `json:"dns,omitempty"`
	// Up to 64 domains, each with up to 3 name servers that cluster DNS asks in place of the node's:
	// `corp.example: [192.0.2.53, "192.0.2.54:5353"]`.
	StubDomains map[string][]string `json:"stubDomains,omitempty"`
	// Up to 1,000 names that cluster DNS answers itself, each with up to 16 addresses: `nas.example: [192.0.2.9]`.
	StaticHosts map[string][]string `json:"staticHosts,omitempty"`
	// An IPv4 range. A node with several addresses uses the one in this range.
	// A node with none in it waits, and says so.
	NodeSubnet string `json:"nodeSubnet,omitempty"`
	// A free address of the controllers' LAN, for clients of the apiserver. One healthy controller holds it.
	VirtualIP string `json:"virtualIP,omitempty"`
	// Up to 64 more names and addresses for the apiservers' certificates.
	ExtraSANs []string `json:"extraSANs,omitempty"`
	// Up to 64 free ranges of the nodes' LAN, for Services of type LoadBalancer:
	// `192.0.2.240/28`, or `192.0.2.240-192.0.2.250`.
	LoadBalancerCIDRs []string `json:"loadBalancerCIDRs,omitempty"`
	// The DNS suffix of Services; `cluster.local` by default. Fixed.
	ClusterDomain string `json:"clusterDomain,omitempty"`
	// The ports for Services of type NodePort; `30000-32767` by default.
	// It must hold none of the node's own ports.
	NodePortRange string `json:"nodePortRange,omitempty"`
	// Upstream's feature gates, for all components.
	FeatureGates map[string]bool `json:"featureGates,omitempty"`
	Admission    Admission       `json:"admission,omitzero"`
	OIDC         *OIDC           `json:"oidc,omitempty"`
	// Issuers of service-account tokens. New tokens name the first.
	// Tokens of the others, and of the default issuer, stay valid.
	ServiceAccountIssuers []string  `json:"serviceAccountIssuers,omitempty"`
	ExtraArgs             ExtraArgs `json:"extraArgs,omitzero"`
	// The content of files that flags and fields can name as `/run/keelson/files/NAME`.
	// A worker gets only those that its kubelet names.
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
	k.Proxy = cmp.Or(k.Proxy, new(true))
	k.DNS = cmp.Or(k.DNS, new(true))
	canonicalKeys(k.StubDomains)
	canonicalKeys(k.StaticHosts)
	k.ClusterDomain = cmp.Or(canonicalDomain(k.ClusterDomain), "cluster.local")
	k.NodePortRange = cmp.Or(k.NodePortRange, "30000-32767")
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

// prefixLimits are the shortest and the longest prefix that a range may have.
type prefixLimits struct{ min4, max4, min6, max6 int }

// anyLength allows every prefix.
func anyLength() prefixLimits { return prefixLimits{min4: 0, max4: 32, min6: 0, max6: 128} }

func (k *Kubernetes) check(fault faultFunc) {
	plan := &addressPlan{fault: fault}
	podLimits := prefixLimits{min4: 8, max4: 24, min6: 32, max6: 64}
	serviceLimits := prefixLimits{min4: 12, max4: 24, min6: 108, max6: 120}
	pods := plan.claimAll("podCIDRs", "the pod range", k.PodCIDRs, podLimits)
	services := plan.claimAll("serviceCIDRs", "the service range", k.ServiceCIDRs, serviceLimits)
	if len(pods) > 2 || len(pods) == 2 && pods[0] == pods[1] {
		fault("podCIDRs", errors.New("must have one range, or one of IPv4 and one of IPv6"))
	} else if !slices.Equal(pods, services) {
		fault("serviceCIDRs", errors.New("must have the same address families as podCIDRs, in the same order"))
	}
	if !slices.Contains([]string{"", PodNetworkWireGuard, PodNetworkRouted, PodNetworkNone}, k.PodNetwork) {
		fault("podNetwork", fmt.Errorf("is %q, and must be wireguard, routed or none", k.PodNetwork))
	}
	if k.NodeSubnet != "" {
		plan.checkNodeSubnet(k.NodeSubnet)
	}
	plan.claimLoadBalancers(k.LoadBalancerCIDRs)
	if k.VirtualIP != "" {
		plan.claimVirtualIP(k.VirtualIP)
	}
	k.checkDNS(fault)
	for _, san := range k.ExtraSANs {
		fault("extraSANs", checkSAN(san))
	}
	fault("extraSANs", checkLength(len(k.ExtraSANs)))
	fault("loadBalancerCIDRs", checkLength(len(k.LoadBalancerCIDRs)))
}

// checkSAN accepts an address, or a host name with no port. The name may begin with "*.".
func checkSAN(san string) error {
	if _, err := netip.ParseAddr(san); err == nil {
		return nil
	}
	if strings.Contains(san, ":") || !hostPattern.MatchString(strings.TrimPrefix(san, "*.")) {
		return fmt.Errorf("%q is neither a host name nor an address", san)
	}
	return nil
}

// An addressPlan collects the cluster's ranges, and reports each that overlaps an earlier one.
type addressPlan struct {
	fault faultFunc
	taken []namedRange
}

type namedRange struct {
	span
	what string
}

func (p *addressPlan) checkUnclaimed(field string, s span) {
	for _, other := range p.taken {
		if other.overlaps(s) {
			p.fault(field, fmt.Errorf("%s overlaps %s %s", s, other.what, other.span))
			return
		}
	}
}

func (p *addressPlan) claim(field, what string, s span) {
	p.checkUnclaimed(field, s)
	p.taken = append(p.taken, namedRange{span: s, what: what})
}

// claimAll returns, for each entry of the list, whether it is of IPv4.
func (p *addressPlan) claimAll(field, what string, list []string, limits prefixLimits) (is4 []bool) {
	for _, text := range list[:min(len(list), maxListLength)] {
		is4 = append(is4, !strings.Contains(text, ":"))
		prefix, err := parseRange(text, limits)
		if err != nil {
			p.fault(field, err)
			continue
		}
		p.claim(field, what, spanOf(prefix))
	}
	return is4
}

// checkNodeSubnet does not claim it, since the load balancers' ranges and the virtual IP belong in it.
func (p *addressPlan) checkNodeSubnet(text string) {
	subnet, err := parseRange(text, prefixLimits{min4: 1, max4: 32, min6: 1, max6: 128})
	switch {
	case err != nil:
		p.fault("nodeSubnet", err)
	case !subnet.Addr().Is4():
		p.fault("nodeSubnet", fmt.Errorf("%s is not an IPv4 range; nodes reach each other over IPv4", subnet))
	default:
		p.checkUnclaimed("nodeSubnet", spanOf(subnet))
	}
}

func (p *addressPlan) claimLoadBalancers(list []string) {
	for _, text := range list[:min(len(list), maxListLength)] {
		s, err := parseSpan(text, prefixLimits{min4: 16, max4: 32, min6: 64, max6: 128})
		if err != nil {
			p.fault("loadBalancerCIDRs", err)
			continue
		}
		p.claim("loadBalancerCIDRs", "the load balancers' range", s)
	}
}

func (p *addressPlan) claimVirtualIP(text string) {
	address, err := parseAddress(text)
	if err != nil || !address.IsGlobalUnicast() {
		p.fault("virtualIP", fmt.Errorf("%q is not a unicast address without a prefix length", text))
		return
	}
	p.claim("virtualIP", "the virtual IP", span{address, address})
}

// parseRange reads a range with a prefix length, and no host bits.
func parseRange(text string, limits prefixLimits) (netip.Prefix, error) {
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
