package uplink

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
)

// nics returns eth0, eth1 and so on, whose MAC addresses end in their number.
func nics(count int) (machine inventory) {
	for n := range count {
		machine.nics = append(machine.nics, nic{Card: config.Card{Name: fmt.Sprint("eth", n), MAC: byMAC(n).MAC}})
	}
	return machine
}

func byMAC(n int) config.Card { return config.Card{MAC: fmt.Sprintf("02:00:00:00:00:%02x", n)} }

func TestEachLinkComesAfterTheOneItIsOnAndAMissingNICStopsNoOther(t *testing.T) {
	var plan Plan
	plan.Interfaces = []config.Interface{{Match: byMAC(9)}, {Match: byMAC(3), VLANs: []config.VLAN{{ID: 7}}}}
	members := []config.Card{byMAC(0), byMAC(2)}
	plan.Bonds = []config.Bond{{Name: "bond0", Members: members, VLANs: []config.VLAN{{ID: 8}}}}
	specs, err := plan.linkSpecs(nics(4))
	if reason.Of(err) != reason.NICNotFound {
		t.Errorf("the missing NIC gives %v", err)
	}
	if got, want := describeSpecs(specs), "eth3 vlan7[eth3] bond0[eth0 eth2] vlan8[bond0] eth1?"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// describeSpecs gives each link with those below it. A NIC that the plan does not name has "?", and an idle one "-".
func describeSpecs(specs []linkSpec) string {
	var all []string
	for _, spec := range specs {
		text := spec.name + map[use]string{unnamed: "?", idle: "-"}[spec.use]
		if spec.virtual != nil {
			text += fmt.Sprint(spec.virtual.lower)
		}
		all = append(all, text)
	}
	return strings.Join(all, " ")
}

func networkOf(t *testing.T, text string) config.Network {
	t.Helper()
	const top = "apiVersion: keelson/v1\nkind: Cluster\n---\napiVersion: keelson/v1\nkind: Node\nname: a\n"
	f, err := config.Parse("c.yaml", []byte(top+"network: {"+text+"}"))
	must(t, err)
	return f.Settings("a", "").Network
}

func TestNamesAndDriversPickNICs(t *testing.T) {
	machine := inventory{nics: []nic{
		{Card: config.Card{Name: "eth0", Driver: "igb", BusPath: "0000:02:00.0"}},
		{Card: config.Card{Name: "eth1", Driver: "ixgbe", BusPath: "0000:05:00.1"}},
		{Card: config.Card{Name: "eth2", Driver: "ixgbe", BusPath: "0000:05:00.0"}},
		{Card: config.Card{Name: "eth3", Driver: "cdc_ether", BusPath: "1-1:1.0"}, isBMC: true},
	}}
	const bond = "bonds: [{name: bond0, members: [{driver: ixgbe}]}]"
	for network, want := range map[string]string{
		"":                                    "eth0? eth1? eth2?",
		"interfaces: [{match: {name: eth1}}]": "eth1 eth0? eth2?",
		// All of a kind come in the order of their bus paths, and a static address goes on the first.
		"interfaces: [{match: {driver: ixgbe}, mtu: 9000}]":                 "eth2 eth1 eth0?",
		"interfaces: [{match: {driver: ixgbe}, addresses: [192.0.2.9/24]}]": "eth2 eth0? eth1?",
		bond: "bond0[eth2 eth1] eth0?",
		// What says more goes first.
		`interfaces: [{match: {name: "*"}, dhcp: false}], ` + bond: "eth0- bond0[eth2 eth1]",
		"interfaces: [{match: {name: eth2}}], " + bond:             "eth2 bond0[eth1] eth0?",
		// A BMC's NIC is used only if it is meant.
		`bonds: [{name: bond0, members: [{name: "eth*"}]}]`: "bond0[eth0 eth2 eth1]",
		`interfaces: [{match: {driver: "*"}}]`:              "eth0 eth2 eth1",
		"interfaces: [{match: {driver: cdc_ether}}]":        "eth3 eth0? eth1? eth2?",

		"interfaces: [{match: {driver: iavf}, dhcp: false}]": "eth0? eth1? eth2?",
		"interfaces: [{match: {driver: iavf}}]":              "eth0? eth1? eth2? no NIC matches driver=iavf",

		"bridges: [{name: br0, members: [{name: bond0}, {driver: igb}], vlans: [{id: 7}]}], " + bond: "" +
			"bond0[eth2 eth1] eth0 br0[bond0 eth0] vlan7[br0]",
		"interfaces: [{match: {name: eth0}, vlans: [{id: 7}]}], bridges: [{name: br7, members: [{name: vlan7}]}]": "" +
			"eth0 vlan7[eth0] br7[vlan7] eth1? eth2?",
	} {
		specs, err := Plan{Network: networkOf(t, network)}.linkSpecs(machine)
		got := describeSpecs(specs)
		if err != nil {
			got += " " + err.Error()
		}
		if got != want {
			t.Errorf("%s\ngives %s\n want %s", network, got, want)
		}
	}
}

func TestABondIsMadeWithItsOptions(t *testing.T) {
	made := func(options string) (*netlink.Bond, linkSpec) {
		network := networkOf(t, "bonds: [{name: bond0, members: [{name: eth0}], mode: 802.3ad"+options+"}]")
		specs, err := Plan{Network: network}.linkSpecs(nics(1))
		must(t, err)
		return specs[0].virtual.bond(netlink.NewLinkAttrs()), specs[0]
	}
	plain, before := made("")
	if plain.LacpRate >= 0 || plain.XmitHashPolicy >= 0 {
		t.Errorf("with no options it has %s and %s", plain.LacpRate, plain.XmitHashPolicy)
	}
	// The order is that of BOND_XMIT_POLICY_* in linux/if_bonding.h.
	for number, policy := range strings.Fields("layer2 layer3+4 layer2+3 encap2+3 encap3+4 vlan+srcmac") {
		bond, after := made(", lacpRate: fast, hashPolicy: " + policy)
		if bond.LacpRate != 1 || int(bond.XmitHashPolicy) != number || before.isSameLink(after) {
			t.Errorf("for %s it has %s and %s, or is not made again", policy, bond.LacpRate, bond.XmitHashPolicy)
		}
	}
}

func TestTheBusPathIsThatOfTheNICAndNotOfABridge(t *testing.T) {
	for device, want := range map[string]string{
		"/sys/devices/pci0000:00/0000:00:1c.0/0000:03:00.1":       "0000:03:00.1",
		"/sys/devices/pci0000:00/0000:00:03.0/virtio0":            "0000:00:03.0",
		"/sys/devices/pci0000:00/0000:00:14.0/usb2/2-1/2-1.4:1.0": "2-1.4:1.0",
		"": "",
	} {
		if got := busAddressIn(device); got != want {
			t.Errorf("%s is at %q, want %q", device, got, want)
		}
	}
}

func TestTheLackOfAnAddressHasTheCodeOfItsCause(t *testing.T) {
	unplugged := map[string]*managedLink{"eth0": {}}
	plugged := map[string]*managedLink{"eth0": {}, "eth1": {hasCarrier: true}}
	fault := errors.New("eth0: no such device")
	notFound := reason.NICNotFound.New("no NIC")
	both := errors.Join(fault, notFound)
	card := inventory{nics: nics(1).nics, driverless: []adapter{{isEthernet: true}}}
	wifi := inventory{nics: nics(1).nics, driverless: []adapter{{}}}
	onlyUnknown := inventory{driverless: wifi.driverless}
	for got, want := range map[error]reason.Code{
		findings{}.whyNoAddress(Plan{}, unplugged):                     reason.NoLink,
		findings{}.whyNoAddress(Plan{}, plugged):                       reason.NoDHCPLease,
		findings{faults: fault}.whyNoAddress(Plan{}, plugged):          reason.NetworkSetupFailed,
		findings{faults: both}.whyNoAddress(Plan{}, plugged):           reason.NICNotFound,
		findings{unnamedFaults: fault}.whyNoAddress(Plan{}, plugged):   reason.NoDHCPLease,
		findings{unnamedFaults: fault}.whyNoAddress(Plan{}, unplugged): reason.NetworkSetupFailed,
		findings{machine: card}.whyNoAddress(Plan{}, unplugged):        reason.NICHasNoDriver,
		findings{machine: wifi}.whyNoAddress(Plan{}, unplugged):        reason.NoLink,
		findings{machine: onlyUnknown}.whyNoAddress(Plan{}, nil):       reason.NICHasNoDriver,
	} {
		if reason.Of(got) != want || strings.Contains(got.Error(), "\n") {
			t.Errorf("%q has the code %q, want %q", got, reason.Of(got), want)
		}
	}
}
