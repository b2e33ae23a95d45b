package uplink

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/networktest"
)

func TestTheConfigurationOverridesThePlatformLinkByLink(t *testing.T) {
	const (
		first = `{match: {mac: "02:00:00:00:00:00"}, addresses: [192.0.2.10/24], gateway: 192.0.2.1, ` +
			`vlans: [{id: 7}]}`
		second = `{match: {mac: "02:00:00:00:00:01"}, addresses: [198.51.100.10/24]}`
		nicsOf = "interfaces: [" + first + ", " + second + "]"
		stack  = `bonds: [{name: bond0, members: [{name: eth0}, {name: eth1}]}], ` +
			`bridges: [{name: br0, members: [{name: bond0}], addresses: [192.0.2.10/24]}]`
	)
	for name, c := range map[string]struct{ platform, own, want string }{
		"no configuration": {nicsOf, "", "eth0 vlan7[eth0] eth1 | 192.0.2.10/24 192.0.2.1 198.51.100.10/24"},
		"the same NIC by another card": {
			nicsOf, "interfaces: [{match: {name: eth0}, addresses: [203.0.113.5/24]}]",
			"eth0 vlan7[eth0] eth1 | 203.0.113.5/24 198.51.100.10/24",
		},
		"DHCP": {
			nicsOf, "interfaces: [{match: {name: eth1}, dhcp: true}]",
			"eth1 eth0 vlan7[eth0] | 192.0.2.10/24 192.0.2.1",
		},
		"only an MTU": {
			nicsOf, `interfaces: [{match: {name: "eth*"}, mtu: 9000}]`,
			"eth0 vlan7[eth0] eth1 | 192.0.2.10/24 192.0.2.1 9000 198.51.100.10/24 9000",
		},
		"the NIC in a bond": {
			nicsOf, "bonds: [{name: bond0, members: [{name: eth0}]}]", "eth1 bond0[eth0] | 198.51.100.10/24",
		},
		"the VLAN elsewhere": {
			nicsOf, "interfaces: [{match: {name: eth1}, dhcp: true, vlans: [{id: 7}]}]",
			"eth1 vlan7[eth1] eth0 | 192.0.2.10/24 192.0.2.1",
		},
		"a bridge on a bond": {stack, "", "bond0[eth0 eth1] br0[bond0] | 192.0.2.10/24"},
		"a member is taken":  {stack, "interfaces: [{match: {name: eth1}, dhcp: true}]", "eth1 eth0? |"},
		"the members' MTU": {
			stack, `interfaces: [{match: {name: "eth*"}, mtu: 9000}]`,
			"bond0[eth0 eth1] br0[bond0] | 9000 192.0.2.10/24 9000",
		},
		"the name is taken": {stack, "bonds: [{name: bond0, members: [{name: eth1}]}]", "bond0[eth1] eth0? |"},
	} {
		plan := Plan{Network: networkOf(t, c.own), Platform: networkOf(t, c.platform)}
		specs, err := plan.withPlatform(nics(2)).linkSpecs(nics(2))
		got := describeSpecs(specs) + " |"
		for _, spec := range specs {
			got += " " + strings.Join(spec.Addresses, " ") + " " + spec.Gateway
			if spec.MTU != 0 {
				got += fmt.Sprint(" ", spec.MTU)
			}
		}
		if got = strings.Join(strings.Fields(got), " "); got != c.want || err != nil {
			t.Errorf("%s:\n got %s (%v)\nwant %s", name, got, err, c.want)
		}
	}
}

func TestWhoseNameServersAndTimeServersCount(t *testing.T) {
	plan := Plan{
		Network:     config.Network{Search: []string{"own.test"}},
		Platform:    config.Network{Nameservers: []string{"192.0.2.53"}, Search: []string{"platform.test"}},
		TimeServers: []string{"platform.test"},
	}
	for want, offered := range map[string][]string{"platform.test": nil, "192.0.2.1": {"192.0.2.1"}} {
		held := Leases{plan: plan.withPlatform(nics(1)), byLink: map[int]lease{2: {timeServers: offered}}}
		s := held.merge(held.Merged.Primary, plan.Subnet)
		got := slices.Concat(s.Nameservers, s.Search, s.TimeServers)
		if !slices.Equal(got, []string{"192.0.2.53", "own.test", want}) {
			t.Errorf("with %v from DHCP it has %v", offered, got)
		}
	}
}

func TestALinkGetsThePlatformsAddressAndAMissingNICIsOnlyAWarning(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	plugIn(t, "eth0", 0, nil)
	m := newMachine(t)
	m.start("veth", "")
	const given = `interfaces: [{match: {mac: "02:00:00:00:00:00"}, addresses: [192.0.2.10/24]}, {match: {name: eth9}}]`
	m.plans <- Plan{Known: true, Platform: networkOf(t, given)}
	m.await("running : 192.0.2.10/24 | NICNotFound: in the platform's settings, no NIC matches eth9")
}

func TestTheConfigurationOverridesThePlatformFamilyByFamily(t *testing.T) {
	const (
		leased = `addresses: ["2001:db8::1/64"], gateway: "fe80::1", routes: [{to: 198.51.100.0/24, via: 192.0.2.1}]`
		static = `addresses: [192.0.2.10/24, "2001:db8::1/64"], gateway: 192.0.2.1`
	)
	for _, c := range [][3]string{
		{
			leased, "addresses: [203.0.113.5/32], dhcp: true",
			"true [203.0.113.5/32 2001:db8::1/64] fe80::1 [{198.51.100.0/24 192.0.2.1 0}]",
		},
		{
			leased, "addresses: [203.0.113.5/24], gateway: 203.0.113.1",
			"false [203.0.113.5/24 2001:db8::1/64] 203.0.113.1 [{::/0 fe80::1 0}]",
		},
		{leased, "dhcp: false", "false []  []"},
		{static, `addresses: ["2001:db8::2/64"]`, "false [2001:db8::2/64 192.0.2.10/24] 192.0.2.1 []"},
		{static, "dhcp: true", "true [2001:db8::1/64]  []"},
		{"dhcp: false, slaac: false", "dhcp: true", "true []  []"},
	} {
		on := func(fields string) config.Network {
			return networkOf(t, "interfaces: [{match: {name: eth0}, "+fields+"}]")
		}
		specs, err := Plan{Platform: on(c[0]), Network: on(c[1])}.withPlatform(nics(1)).linkSpecs(nics(1))
		s := specs[0]
		got := fmt.Sprintf("%t %v %s %v", s.UsesDHCP(), s.Addresses, s.Gateway, s.Routes)
		if got != c[2] || err != nil {
			t.Errorf("%s over %s:\n got %s (%v)\nwant %s", c[1], c[0], got, err, c[2])
		}
	}
}

func TestABondThatLosesOnlySomeMembersIsAWarning(t *testing.T) {
	for match, want := range map[string]int{"eth1": 1, "eth*": 0} {
		plan := Plan{
			Platform: networkOf(t, "bonds: [{name: bond0, members: [{name: eth0}, {name: eth1}]}]"),
			Network:  networkOf(t, `interfaces: [{match: {name: "`+match+`"}, dhcp: true}]`),
		}
		if got := plan.withPlatform(nics(2)).unmatched; len(got) != want {
			t.Errorf("%s: got %v", match, got)
		}
	}
}
