package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/ranges"
)

// cluster is all that the rules depend on.
type cluster struct {
	node       string
	sandboxes  []sandbox
	policies   []*networkingv1.NetworkPolicy
	pods       []*corev1.Pod
	namespaces []*corev1.Namespace
}

// A direction is ingress or egress, as the protected pod sees it.
// own and peer name the fields of a packet that hold the two ends.
type direction struct {
	kind      networkingv1.PolicyType
	own, peer string
}

// A ruleset is the text of the rules while it is being written.
// Nothing that a user has written goes into it but parsed addresses and numbers.
type ruleset struct {
	cluster
	sets, chains strings.Builder
	named        map[string]string // sets, by their content
}

const reset = "add table inet keelson-policy\ndelete table inet keelson-policy\n"

// compile returns a script that replaces all rules in one step. A node reaches its
// own pods, and every pod reaches cluster DNS, whatever the policies say.
func (c cluster) compile() []byte {
	if len(c.policies) == 0 {
		return []byte(reset)
	}
	c.pods, c.policies = byName(c.addressed()), byName(c.policies)
	r := &ruleset{cluster: c, named: map[string]string{}}
	r.guard(direction{networkingv1.PolicyTypeEgress, "saddr", "daddr"})
	r.guard(direction{networkingv1.PolicyTypeIngress, "daddr", "saddr"})
	return fmt.Appendf([]byte(reset), `table inet keelson-policy {
%s%schain always {
ct state established,related accept
icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit } accept
}
chain forward { type filter hook forward priority filter; jump always; jump Egress; jump Ingress; }
chain input { type filter hook input priority filter
iifname != %q accept
jump always
ip daddr %s th dport 53 accept
ip6 daddr %s th dport 53 accept
ct status dnat th dport %d accept
jump Egress
}
}
`, &r.sets, &r.chains, layout.PodBridge, layout.DNSAddress, layout.DNSAddress6, layout.DNSServicePort)
}

func byName[T metav1.Object](objects []T) []T {
	return slices.SortedStableFunc(slices.Values(objects), func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
}

func selects(selector *metav1.LabelSelector, o metav1.Object) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(o.GetLabels()))
}

func addressesOf(pods ...*corev1.Pod) (all []netip.Addr) {
	for _, p := range pods {
		for _, ip := range p.Status.PodIPs {
			if address, err := netip.ParseAddr(ip.IP); err == nil {
				all = append(all, address)
			}
		}
	}
	return all
}

func family(address netip.Addr) string {
	if address.Is4() {
		return "ip"
	}
	return "ip6"
}

// guard writes the chain for one direction, which returns what is allowed and drops the rest.
func (r *ruleset) guard(d direction) {
	var jumps []string
	for _, pod := range r.pods {
		if pod.Spec.NodeName != r.node {
			continue
		}
		allowed, isolated := r.allowed(d, pod)
		if !isolated {
			continue
		}
		name := fmt.Sprint(d.kind, len(jumps))
		for _, address := range addressesOf(pod) {
			jumps = append(jumps, fmt.Sprintf("%s %s %s goto %s\n", family(address), d.own, address, name))
		}
		fmt.Fprintf(&r.chains, "chain %s {\n%sdrop\n}\n", name, strings.Join(allowed, ""))
	}
	fmt.Fprintf(&r.chains, "chain %s {\n%s}\n", d.kind, strings.Join(jumps, ""))
}

// allowed returns a pod's rules, and whether any policy isolates it.
func (r *ruleset) allowed(d direction, pod *corev1.Pod) (rules []string, isolated bool) {
	for _, p := range r.policies {
		if p.Namespace != pod.Namespace || !slices.Contains(p.Spec.PolicyTypes, d.kind) ||
			!selects(&p.Spec.PodSelector, pod) {
			continue
		}
		isolated = true
		if d.kind == networkingv1.PolicyTypeIngress {
			for _, rule := range p.Spec.Ingress {
				rules = append(rules, product(r.peers(d, p.Namespace, rule.From), r.ports(rule.Ports, pod))...)
			}
			continue
		}
		for _, rule := range p.Spec.Egress {
			rules = append(rules, product(r.peers(d, p.Namespace, rule.To), r.ports(rule.Ports, r.pods...))...)
		}
	}
	return rules, isolated
}

// A match is a condition on a packet. family is "" if it holds for both.
type match struct{ family, text string }

// product returns a rule for each pair of a peer and a port that one packet can match.
func product(peers, ports []match) (rules []string) {
	for _, peer := range peers {
		for _, port := range ports {
			if peer.family == "" || port.family == "" || peer.family == port.family {
				rules = append(rules, peer.text+" "+port.text+" return\n")
			}
		}
	}
	return rules
}

// peers returns the matches for a rule's peers. A rule without any allows all.
func (r *ruleset) peers(d direction, namespace string, peers []networkingv1.NetworkPolicyPeer) (matches []match) {
	if len(peers) == 0 {
		return []match{{}}
	}
	var selected []*corev1.Pod
	for _, peer := range peers {
		if peer.IPBlock != nil {
			matches = append(matches, block(d.peer, peer.IPBlock)...)
			continue
		}
		within := map[string]bool{namespace: peer.NamespaceSelector == nil}
		for _, n := range r.namespaces {
			within[n.Name] = within[n.Name] || selects(peer.NamespaceSelector, n)
		}
		for _, pod := range r.pods {
			if within[pod.Namespace] && (peer.PodSelector == nil || selects(peer.PodSelector, pod)) {
				selected = append(selected, pod)
			}
		}
	}
	return append(matches, r.among(d.peer, addressesOf(selected...), "")...)
}

func block(field string, b *networkingv1.IPBlock) []match {
	whole, err := netip.ParsePrefix(b.CIDR)
	if err != nil {
		return nil
	}
	m := match{family(whole.Addr()), fmt.Sprint(family(whole.Addr()), " ", field, " ", whole.Masked())}
	for _, text := range b.Except {
		except, err := netip.ParsePrefix(text)
		if err != nil || family(except.Addr()) != m.family {
			return nil // better to allow nothing than too much
		}
		m.text += fmt.Sprint(" ", m.family, " ", field, " != ", except.Masked())
	}
	return []match{m}
}

// ports looks a port's name up in the pods that may be the destination.
func (r *ruleset) ports(ports []networkingv1.NetworkPolicyPort, destinations ...*corev1.Pod) (matches []match) {
	if len(ports) == 0 {
		return []match{{}}
	}
	numbers := map[corev1.Protocol]int{corev1.ProtocolTCP: 6, corev1.ProtocolUDP: 17, corev1.ProtocolSCTP: 132}
	for _, port := range ports {
		protocol := ptr.Deref(port.Protocol, corev1.ProtocolTCP)
		text := fmt.Sprint("meta l4proto ", numbers[protocol])
		switch {
		case port.Port == nil:
			matches = append(matches, match{text: text})
		case port.Port.StrVal != "":
			byNumber := numbersOf(port.Port.StrVal, protocol, destinations)
			for _, number := range slices.Sorted(maps.Keys(byNumber)) {
				matches = append(matches, r.among("daddr", byNumber[number], fmt.Sprint(text, " th dport ", number))...)
			}
		case ptr.Deref(port.EndPort, 0) > port.Port.IntVal:
			span := fmt.Sprintf("%s th dport %d-%d", text, port.Port.IntVal, *port.EndPort)
			matches = append(matches, match{text: span})
		default:
			matches = append(matches, match{text: fmt.Sprint(text, " th dport ", port.Port.IntVal)})
		}
	}
	return matches
}

// numbersOf returns the pods' addresses by the number that each pod gives to a named port.
func numbersOf(name string, protocol corev1.Protocol, pods []*corev1.Pod) map[int32][]netip.Addr {
	byNumber := map[int32][]netip.Addr{}
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
			for _, p := range container.Ports {
				if p.Name == name && p.Protocol == protocol {
					byNumber[p.ContainerPort] = append(byNumber[p.ContainerPort], addressesOf(pod)...)
				}
			}
		}
	}
	return byNumber
}

// among returns a match for each family that there are addresses of.
func (r *ruleset) among(field string, addresses []netip.Addr, more string) (matches []match) {
	for _, f := range []string{"ip", "ip6"} {
		own := slices.DeleteFunc(slices.Clone(addresses), func(a netip.Addr) bool { return family(a) != f })
		if len(own) > 0 {
			matches = append(matches, match{f, strings.Join([]string{f, field, r.set(own), more}, " ")})
		}
	}
	return matches
}

// set returns a reference to a set of addresses, all of one family. Each set is written once, however many pods' rules
// use it.
func (r *ruleset) set(addresses []netip.Addr) string {
	slices.SortFunc(addresses, netip.Addr.Compare)
	content := strings.Join(ranges.Strings(slices.Compact(addresses)), ", ")
	if r.named[content] == "" {
		r.named[content] = fmt.Sprint("set", len(r.named))
		kind := map[string]string{"ip": "ipv4_addr", "ip6": "ipv6_addr"}[family(addresses[0])]
		fmt.Fprintf(&r.sets, "set %s { type %s; elements = { %s }; }\n", r.named[content], kind, content)
	}
	return "@" + r.named[content]
}
