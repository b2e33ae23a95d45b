package firewall

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

func TestWhatOpensAPort(t *testing.T) {
	allowing := func(rule config.Rule) facts {
		return facts{Firewall: nodeconfig.Firewall{Allow: []config.Rule{rule}}}
	}
	for name, c := range map[string]struct {
		facts facts
		rule  string
	}{
		"a controller serves Kubernetes": {facts{isController: true}, "tcp dport 6443 accept"},
		"and etcd, to controllers":       {facts{isController: true}, "ip saddr @controllers4 tcp dport 2380 accept"},
		"another CNI plugin gets all ports between members": {
			facts{podNetwork: config.PodNetworkNone},
			"ip saddr @members4  accept",
		},
		"and their IPv6 on the LAN": {
			facts{podNetwork: config.PodNetworkNone, macs: []string{"02:00:00:00:00:01"}},
			" meta nfproto ipv6 ether saddr { 02:00:00:00:00:01 } accept",
		},
		"a member answers load balancers": {
			facts{members: []netip.Prefix{netip.MustParsePrefix("192.0.2.12/32")}},
			"tcp dport 10256 accept",
		},
		"a rule is for TCP": {allowing(config.Rule{Ports: "9100"}), "tcp dport 9100 accept"},
		"a range of UDP ports, from one network": {
			allowing(config.Rule{Protocol: "udp", Ports: "53-54", From: []string{"192.0.2.0/24"}}),
			"ip saddr 192.0.2.0/24 udp dport 53-54 accept",
		},
		"a former controller's address is reset": {
			facts{isController: true, formerControllers: []netip.Prefix{netip.MustParsePrefix("192.0.2.12/32")}},
			"ip daddr { 192.0.2.12/32 } tcp dport 2380 reject with tcp reset",
		},
	} {
		if !slices.Contains(lines(c.facts), c.rule) {
			t.Errorf("%s: %q is missing from\n%s", name, c.rule, c.facts.rules())
		}
		if slices.Contains(lines(facts{}), c.rule) {
			t.Errorf("%s: the base rules have %q", name, c.rule)
		}
	}
}

func TestNoRuleOfTheOperatorsOpensEtcd(t *testing.T) {
	all := lines(facts{Firewall: nodeconfig.Firewall{Allow: []config.Rule{{Ports: "2000-3000"}}}})
	drop, accept := slices.Index(all, "tcp dport 2380 drop"), slices.Index(all, "tcp dport 2000-3000 accept")
	if drop < 0 || accept < drop {
		t.Errorf("etcd's port is dropped in line %d, and opened in line %d", drop, accept)
	}
}

func TestPodsOpenTheirPortsToMembersAndPodsButNoneOfTheNodesOwn(t *testing.T) {
	chain := func(ports kubelink.PodPorts) string {
		_, rest, _ := strings.Cut(string(facts{podPorts: ports}.rules()), "chain pod-ports {\n")
		body, _, _ := strings.Cut(rest, "\n}\n")
		return body
	}
	const never = "ip daddr { 127.0.0.0/8, 169.254.20.10 } return\nip6 daddr fd6b:6565:6c73::10 return"
	if got := chain(kubelink.PodPorts{TCP: []uint16{2379, 2380, 7453}, UDP: []uint16{7453, 51821}}); got != never {
		t.Errorf("with only the node's own ports, the chain is\n%s", got)
	}
	want := never
	for _, ports := range []string{"tcp dport { 53, 9100 }", "udp dport { 2380 }", "sctp dport { 9 }"} {
		for _, source := range []string{
			"ip saddr @members4", "ip saddr @pods4", "ip6 saddr @members6", "ip6 saddr @pods6",
		} {
			want += "\n" + source + " " + ports + " accept"
		}
	}
	got := chain(kubelink.PodPorts{TCP: []uint16{53, 2379, 9100}, UDP: []uint16{2380, 51821}, SCTP: []uint16{9}})
	if got != want {
		t.Errorf("the chain is\n%s", got)
	}
}

func lines(f facts) []string { return strings.Split(string(f.rules()), "\n") }
