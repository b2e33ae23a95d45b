package config_test

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

const linksNode = top + "---\napiVersion: keelson/v1\nkind: Node\nname: a\n"

func TestBondOptionsBridgesAndMatchesByNameOrDriverAreTaken(t *testing.T) {
	t.Parallel()
	f := parse(t, linksNode+`network:
  interfaces:
    - {match: {name: "eth[4-7]", driver: iavf}, dhcp: false}
  bonds:
    - {name: bond0, mode: 802.3ad, lacpRate: fast, hashPolicy: layer3+4, members: [{driver: ixgbe}], vlans: [{id: 20}]}
  bridges:
    - {name: br0, members: [{name: bond0}, {mac: 52-54-00-AB-CD-01}], stp: false, addresses: [192.0.2.9/24]}
    - {name: br-guests, members: [{name: vlan20}], dhcp: false}
`)
	n := f.Settings("a", "").Network
	if b := n.Bonds[0]; b.LACPRate != "fast" || b.HashPolicy != "layer3+4" {
		t.Errorf("the bond is %+v", b)
	}
	if got := n.Bridges[0].Members[1].MAC; got != "52:54:00:ab:cd:01" || len(n.Addresses()) != 1 {
		t.Errorf("the member is %s, and the addresses are %s", got, n.Addresses())
	}
}

func TestLinksThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	bond := func(fields string) string { return "bonds: [{name: bond0, members: [{driver: igb}], " + fields + "}]" }
	bridge := func(member, fields string) string {
		return "bridges: [{name: br0, members: [{name: " + member + "}], " + fields + "}]"
	}
	for network, want := range map[string]string{
		bond("lacpRate: fast"):                    "no effect in the mode active-backup",
		bond("mode: 802.3ad, lacpRate: quick"):    "lacpRate",
		bond("hashPolicy: layer3+4"):              "no effect in the mode active-backup",
		bond("mode: 802.3ad, hashPolicy: layer4"): "hashPolicy",

		`interfaces: [{match: {name: "eth[0"}}]`:         "is not a name such as eth0",
		`interfaces: [{match: {driver: "a b"}}]`:         "is not a name such as igc",
		"bridges: [{name: pods0, members: [{name: a}]}]": "a name such as br0",
		"bridges: [{name: br0}]":                         "members",

		bridge("eth0", "gateway: 0.0.0.0"):                                      "no router's address",
		bridge("eth0", "mtu: 1500, vlans: [{id: 7, mtu: 9000}]"):                "cannot be more than its link's",
		bridge("br0", "dhcp: true"):                                             "cannot be a member",
		bridge("vlan7", "vlans: [{id: 7}]"):                                     "cannot be a member",
		bridge("eth0", "stp: true") + ", interfaces: [{match: {name: eth0}}]":   "used twice",
		bridge("bond0", "stp: true") + ", " + bond("addresses: [192.0.2.9/24]"): "move those to br0",
		bridge("bond0", "stp: true") + ", " + bond("dhcp: true"):                "move those to br0",
		bridge("bond0", "mtu: 9000") + ", " + bond("mtu: 1500"):                 "less than the bridge's",
	} {
		if got := refusal(linksNode + "network: {" + network + "}"); !strings.Contains(got, want) {
			t.Errorf("%s gives %q, want %q", network, got, want)
		}
	}
	inherits := top + "network: {" + bond("dhcp: true") + "}\n" + strings.TrimPrefix(linksNode, top) +
		"network: {" + bridge("bond0", "stp: true") + "}"
	if got := refusal(inherits); !strings.Contains(got, "with the links that it inherits, bond0 has") {
		t.Errorf("a bridge on the cluster's bond gives %q", got)
	}
}

func TestACardPicksWhatHasAllThatItNames(t *testing.T) {
	t.Parallel()
	nic := config.Card{MAC: "02:00:00:00:00:01", BusPath: "0000:03:00.0", Name: "eth1", Driver: "mlx5_core"}
	for card, want := range map[config.Card]bool{
		nic:                             true,
		{Name: "eth[0-1]"}:              true,
		{Driver: "mlx*"}:                true,
		{Name: "eth"}:                   false,
		{Name: "eth1", Driver: "igb"}:   false,
		{Name: "*", BusPath: "1-1:1.0"}: false,
		{MAC: "02:00:00:00:00:02"}:      false,
	} {
		if card.Picks(nic) != want {
			t.Errorf("%s picks it: %t", card, !want)
		}
	}
}
