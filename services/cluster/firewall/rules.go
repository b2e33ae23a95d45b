package firewall

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/metadataguard"
	"github.com/keelson-os/keelson/network/ranges"
)

// A limit is on each source that is not a member: connections a second, with twice that in a burst, and at once.
type limit struct{ port, rate, open int }

// A family has nft's words for IPv4 or IPv6. The names of its sets end in its number.
type family struct{ header, number string }

func families() []family { return []family{{"ip", "4"}, {"ip6", "6"}} }

func (f family) has(p netip.Prefix) bool { return p.Addr().Is4() == (f.number == "4") }

// A ruleset is being written. It holds numbers as they were parsed, and never the operator's text.
type ruleset struct {
	facts
	text strings.Builder
}

// rules returns what nft is to load, in one transaction.
func (f facts) rules() []byte {
	r := &ruleset{facts: f}
	r.add("table inet keelson-firewall\ndelete table inet keelson-firewall\ntable inet keelson-firewall {")
	r.addSets(config.FromMembers, f.members)
	r.addSets("controllers", f.controllers)
	r.addSets(config.FromPods, f.pods)
	r.addSets(config.ToServices, f.services)
	r.addLimits()
	r.addPodPorts()
	r.addInput()
	r.addClusterIPs()
	r.addForward()
	r.add("}")
	r.addEtcdResets()
	r.add(metadataguard.Rules(!f.noMetadata))
	return []byte(r.text.String())
}

// addEtcdResets ends etcd's connections to the addresses that controllers have left.
//
// etcd keeps idle connections by the peer's name, with no deadline for a write. Once a machine at another address has
// that name, etcd would send it a snapshot on a connection to the old one, and wait 15 minutes for TCP to give up.
func (r *ruleset) addEtcdResets() {
	r.add("table ip keelson-etcd", "delete table ip keelson-etcd")
	if !r.isController || len(r.formerControllers) == 0 {
		return
	}
	addresses := strings.Join(slices.Sorted(slices.Values(ranges.Strings(r.formerControllers))), ", ")
	r.add("table ip keelson-etcd {", "chain output {", "type filter hook output priority filter;")
	r.allow("oif lo")
	r.add(fmt.Sprintf("ip daddr { %s } tcp dport %d reject with tcp reset", addresses, layout.EtcdPeerPort))
	r.add("}", "}")
}

func (r *ruleset) add(lines ...string) { r.text.WriteString(strings.Join(lines, "\n") + "\n") }

func (r *ruleset) addSets(name string, all []netip.Prefix) {
	for _, f := range families() {
		r.add(fmt.Sprintf("set %s%s { type ipv%[2]s_addr; flags interval; auto-merge;", name, f.number))
		own := slices.DeleteFunc(slices.Clone(all), func(p netip.Prefix) bool { return !f.has(p) })
		if elements := slices.Compact(slices.Sorted(slices.Values(ranges.Strings(own)))); len(elements) > 0 {
			r.add("elements = { " + strings.Join(elements, ", ") + " }")
		}
		r.add("}")
	}
}

// matches returns a condition on a field, saddr or daddr, for each of the ends that is in a family.
// An end is an address, a range or the name of a set. No ends at all mean anywhere.
func (f family) matches(field string, ends []string) (conditions []string) {
	if len(ends) == 0 {
		return []string{"meta nfproto ipv" + f.number}
	}
	for _, end := range ends {
		if slices.Contains([]string{config.FromMembers, config.FromPods, config.ToServices}, end) {
			conditions = append(conditions, fmt.Sprintf("%s %s @%s%s", f.header, field, end, f.number))
		} else if p, err := config.ParseSource(end); err == nil && f.has(p) {
			conditions = append(conditions, fmt.Sprintf("%s %s %s", f.header, field, p))
		}
	}
	return conditions
}

// allow accepts what meets a condition, and comes from one of the sources.
func (r *ruleset) allow(condition string, from ...string) {
	if len(from) == 0 {
		r.add(condition + " accept")
		return
	}
	for _, f := range families() {
		for _, source := range f.matches("saddr", from) {
			r.add(source + " " + condition + " accept")
		}
	}
	if r.dualStack && slices.Contains(from, config.FromMembers) { // A machine may send from any of its addresses.
		r.allowMembersIPv6(condition)
	}
}

// allowMembersIPv6 accepts what meets a condition, and comes from a member on the same link by IPv6.
func (r *ruleset) allowMembersIPv6(condition string) {
	if macs := slices.Compact(slices.Sorted(slices.Values(r.macs))); len(macs) > 0 {
		r.allow(condition + " meta nfproto ipv6 ether saddr { " + strings.Join(macs, ", ") + " }")
	}
}

// inside is the condition that a packet's link, iif or oif, is not the LAN's, but a pod's or a tunnel.
func inside(link string) string { return fmt.Sprintf("%sgroup != %d", link, layout.UplinkGroup) }

func (r *ruleset) addLimits() {
	for _, f := range families() {
		key := fmt.Sprintf("type ipv%s_addr . inet_service; flags dynamic; size 65535;", f.number)
		r.add("set rate"+f.number+" { "+key+" timeout 10s; }", "set open"+f.number+" { "+key+" }")
	}
	r.add("chain limits {", "ip saddr @members4 return", "ip6 saddr @members6 return")
	for _, l := range []limit{
		{client.Port, 100, 64},
		{layout.PeerPort, 100, 64},
		{layout.MetricsPort, 100, 16},
		{layout.ProxyHealthPort, 100, 16},
		{layout.APIServerPort, 500, 2000},
	} {
		for _, f := range families() {
			key := f.header + " saddr . tcp dport"
			r.add(fmt.Sprintf("tcp dport %d update @rate%s { %s limit rate over %d/second burst %d packets } drop",
				l.port, f.number, key, l.rate, 2*l.rate))
			r.add(fmt.Sprintf("tcp dport %d add @open%s { %s ct count over %d } drop", l.port, f.number, key, l.open))
		}
	}
	r.add("}")
}

// addInput filters what is addressed to the node itself.
func (r *ruleset) addInput() {
	r.add("chain input {", "type filter hook input priority filter; policy drop;")
	r.allow("ct state established,related")
	r.allow("iif lo")
	r.add("ct state new jump limits")
	r.allow("ct status dnat") // a Service, on its way to a pod on the node's network
	r.allow("meta l4proto { icmp, ipv6-icmp, igmp }")
	r.allow("udp sport 67 udp dport 68")
	r.allow(fmt.Sprintf("tcp dport { %d, %d }", client.Port, layout.PeerPort))
	if r.isController {
		r.allow(fmt.Sprint("tcp dport ", layout.APIServerPort))
		r.allow(fmt.Sprint("ip saddr @controllers4 tcp dport ", layout.EtcdPeerPort))
	}
	r.add(fmt.Sprintf("tcp dport %d drop", layout.EtcdPeerPort)) // whatever follows
	r.allow(fmt.Sprint("tcp dport ", layout.KubeletPort), config.FromMembers, config.FromPods)
	r.allow("tcp dport "+portSet(layout.MonitoringPorts()), config.FromMembers, config.FromPods)
	if len(r.members) > 0 { // not in the base rules
		r.allow(fmt.Sprint("tcp dport ", layout.ProxyHealthPort)) // load balancers ask from anywhere
	}
	r.add("jump pod-ports")
	r.allow(fmt.Sprint("ip saddr @members4 udp dport ", layout.WireGuardPort))
	r.allow(inside("iif")+" meta l4proto { tcp, udp } th dport 53", config.FromPods)
	if r.podNetwork == config.PodNetworkNone { // nobody knows which ports another CNI plugin needs
		r.allow("", config.FromMembers, config.FromPods)
		r.allow(inside("iif"))
		r.allowMembersIPv6("")
	}
	for _, rule := range r.Allow {
		if low, high, err := config.ParsePorts(rule.Ports); err == nil {
			ports := strings.TrimSuffix(fmt.Sprintf("%d-%d", low, high), fmt.Sprint("-", low))
			r.allow(cmp.Or(rule.Protocol, "tcp")+" dport "+ports, rule.From...)
		} else if rule.Protocol == "any" {
			r.allow("", rule.From...)
		}
	}
	r.add("}")
}

// allowForwards adds the operator's rules, by the address that a packet has at this point.
func (r *ruleset) allowForwards() {
	for _, rule := range r.Forward {
		for _, f := range families() {
			for _, source := range f.matches("saddr", rule.From) {
				for _, destination := range f.matches("daddr", rule.To) {
					r.add(source + " " + destination + " accept")
				}
			}
		}
	}
}

// addClusterIPs closes those to the LAN. Once they are translated, they cannot be told from NodePorts.
func (r *ruleset) addClusterIPs() {
	r.add("chain cluster-ips {")
	r.allow("ip daddr @members4") // a ServiceCIDR that is set by mistake must not cut the node off
	r.allowForwards()
	r.add("drop", "}")
	r.add("chain prerouting {", "type filter hook prerouting priority dstnat - 10;")
	r.allow(inside("iif"))
	r.add("ip daddr @services4 jump cluster-ips", "ip6 daddr @services6 jump cluster-ips", "}")
}

// addForward filters what passes through the node.
func (r *ruleset) addForward() {
	r.add("chain forward {", "type filter hook forward priority filter; policy drop;")
	r.allow("ct state established,related")
	// Masqueraded, a pod would pass for its node.
	r.add(fmt.Sprintf("%s ip daddr @controllers4 tcp dport %d drop", inside("iif"), layout.EtcdPeerPort))
	r.add(fmt.Sprintf("%s ip daddr @members4 udp dport %d drop", inside("iif"), layout.WireGuardPort))
	r.allow(inside("iif"))
	r.allow("ct status dnat") // NodePorts, host ports and load balancers
	if r.podNetwork != config.PodNetworkWireGuard {
		r.allow(inside("oif"), config.FromMembers, config.FromPods)
		r.allowMembersIPv6(inside("oif"))
	}
	r.allowForwards()
	for _, rule := range r.Forward {
		if slices.Contains(rule.To, config.FromPods) { // another CNI plugin's may be in no range that is known
			r.allow(inside("oif"), rule.From...)
		}
	}
	r.add("}")
}
