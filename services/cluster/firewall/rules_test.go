package firewall

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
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

func lines(f facts) []string { return strings.Split(string(f.rules()), "\n") }
