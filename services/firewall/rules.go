package firewall

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/membership"
)

// A limit is on each source that is not a member: connections a second, with twice that in a burst, and at once.
type limit struct{ port, rate, open int }

type ruleset struct {
	text strings.Builder
	pods []netip.Prefix
}

func (r *ruleset) add(format string, args ...any) { fmt.Fprintf(&r.text, format+"\n", args...) }

func (r *ruleset) addSet(name string, v membership.View, test func(*membership.Member) bool) {
	var addresses []string
	for _, m := range v.Where(func(m *membership.Member) bool { return m.Accepted() && test(m) && v.Records[m.Name] != nil }) {
		addresses = append(addresses, v.Records[m.Name].Address.String())
	}
	if r.add("set %s { type ipv4_addr;", name); addresses != nil {
		r.add("elements = { %s }", strings.Join(slices.Compact(slices.Sorted(slices.Values(addresses))), ", "))
	}
	r.add("}")
}

// allow writes numbers as it has parsed them, never the operator's text.
func (r *ruleset) allow(what string, from ...string) {
	var sources []netip.Prefix
	for _, source := range from {
		if p, err := config.ParseSource(source); err == nil {
			sources = append(sources, p)
		} else if source == config.FromPods {
			sources = append(sources, r.pods...)
		} else if source == config.FromMembers {
			r.add("ip saddr @members %s accept", what)
		}
	}
	for _, p := range sources {
		r.add("%s saddr %s %s accept", map[bool]string{true: "ip", false: "ip6"}[p.Addr().Is4()], p, what)
	}
	if len(from) == 0 {
		r.add("%s accept", what)
	}
}

// Rules returns what nft is to load, in one transaction.
func Rules(id *identity.Identity, v membership.View, extra []config.Rule) []byte {
	r := &ruleset{pods: id.ClusterPodRanges()}
	r.add("table inet keelson-firewall\ndelete table inet keelson-firewall\ntable inet keelson-firewall {")
	r.addSet("members", v, func(*membership.Member) bool { return true })
	r.addSet("controllers", v, (*membership.Member).Seated)
	for _, family := range []string{"4", "6"} {
		r.add("set rate%[1]s { type ipv%[1]s_addr . inet_service; flags dynamic; timeout 10s; size 65535; }", family)
		r.add("set open%[1]s { type ipv%[1]s_addr . inet_service; flags dynamic; size 65535; }", family)
	}
	r.add("chain limits {\nip saddr @members return")
	for _, l := range []limit{{client.Port, 100, 64}, {layout.PeerPort, 100, 64}, {layout.MetricsPort, 100, 16}, {layout.APIServerPort, 500, 2000}} {
		for _, family := range [][2]string{{"4", "ip"}, {"6", "ip6"}} {
			r.add("tcp dport %d update @rate%s { %s saddr . tcp dport limit rate over %d/second burst %d packets } drop", l.port, family[0], family[1], l.rate, 2*l.rate)
			r.add("tcp dport %d add @open%s { %s saddr . tcp dport ct count over %d } drop", l.port, family[0], family[1], l.open)
		}
	}
	r.add("}\nchain input {\ntype filter hook input priority filter; policy drop;")
	r.allow("ct state established,related")
	r.allow("iif lo")
	r.add("ct state new jump limits")
	r.allow("ct status dnat") // a Service, on its way to a pod on the node's network
	r.allow("meta l4proto { icmp, ipv6-icmp, igmp }")
	r.allow("udp sport 67 udp dport 68")
	r.allow(fmt.Sprintf("tcp dport { %d, %d }", client.Port, layout.PeerPort))
	if self := v.Members[v.Self]; self != nil && self.Seated() {
		r.allow(fmt.Sprint("tcp dport ", layout.APIServerPort))
		r.allow(fmt.Sprint("ip saddr @controllers tcp dport ", layout.EtcdPeerPort))
	}
	r.add("tcp dport %d drop", layout.EtcdPeerPort) // whatever follows
	r.allow(fmt.Sprint("tcp dport ", layout.KubeletPort), config.FromMembers, config.FromPods)
	r.allow(fmt.Sprint("udp dport ", layout.WireGuardPort), config.FromMembers)
	r.allow("meta l4proto { tcp, udp } th dport 53", config.FromPods)
	if id.Cluster.Kubernetes.PodNetwork == config.PodNetworkNone { // nobody knows what another CNI plugin needs, or where it puts pods
		r.allow("", config.FromMembers, config.FromPods)
		r.allow("ip daddr " + layout.DNSAddress)
	}
	for _, rule := range extra {
		if low, high, err := config.ParsePorts(rule.Ports); err == nil {
			r.allow(strings.TrimSuffix(fmt.Sprintf("%s dport %d-%d", cmp.Or(rule.Protocol, "tcp"), low, high), fmt.Sprint("-", low)), rule.From...)
		} else if rule.Protocol == "any" {
			r.allow("", rule.From...)
		}
	}
	r.add("}\n}")
	return []byte(r.text.String())
}
