package config_test

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestABusPathMayBeWrittenAsLspciPrintsIt(t *testing.T) {
	t.Parallel()
	f := parse(t, top+`network: {interfaces: [{match: {busPath: "03:00.0"}}, {match: {busPath: "1-1:1.0"}}]}
groups: {g: {network: {bonds: [{name: bond0, members: [{busPath: 0A:00.1}]}]}}}
`+workerDocument+`network: {bridges: [{name: br0, members: [{busPath: "04:00.0"}, {busPath: "0001:04:00.0"}]}]}`)
	f.SetDefaults()
	n := f.Settings("w", "g").Network
	for want, card := range map[string]config.Card{
		"0000:03:00.0": n.Interfaces[0].Match,
		"1-1:1.0":      n.Interfaces[1].Match,
		"0000:0a:00.1": n.Bonds[0].Members[0],
		"0000:04:00.0": n.Bridges[0].Members[0],
		"0001:04:00.0": n.Bridges[0].Members[1],
	} {
		if !card.Picks(config.Card{BusPath: want}) {
			t.Errorf("%s does not pick %s", card, want)
		}
	}
	both := top + `network: {interfaces: [{match: {busPath: "03:00.0"}}, {match: {busPath: "0000:03:00.0"}}]}`
	if got := refusal(both); !strings.Contains(got, "used twice") {
		t.Errorf("both forms in a new file give %q", got)
	}
	f.Cluster.Network.Interfaces[1].Match.BusPath = "03:00.0"
	f.SetDefaults()
	if err := f.Validate(); err != nil {
		t.Errorf("both forms in a stored file give %v", err)
	}
}

func TestNamesThatNoLinkHasAreRefused(t *testing.T) {
	t.Parallel()
	match := func(name string) string { return "network: {interfaces: [{match: {name: '" + name + "'}}]}\n" }
	bond := func(name string) string {
		return "network: {bonds: [{name: bond0, members: [{name: " + name + "}]}]}\n"
	}
	bridge := func(name string) string {
		return "network: {bridges: [{name: br0, members: [{name: " + name + "}]}]}\n"
	}
	const other = "---\napiVersion: keelson/v1\nkind: Node\nname: other\n"
	groups := "groups:\n  h: {}\n  g:\n    " + bond("eth0")
	for _, c := range []example{
		{match("enp3s0"), "only the kernel's names"},
		{match("enx525400abcd01"), "only the kernel's names"},
		{match("en*"), "only the kernel's names"},
		{match("em1"), "only the kernel's names"},
		{bond("eno1"), "bonds[0].members[0].name: \"eno1\" picks no NIC"},
		{bridge("ens18"), "only the kernel's names"},
		{match("e*"), ""},
		{match("usb0"), ""},

		{match("bond0"), "a name for a bond"},
		{bond("bond1"), "a name for a bond"},
		{bond("vlan20"), "a name for a bond"},
		{bridge("bond*"), "by its whole name"},
		{bridge("bond0"), "bridges[0].members[0].name: no bond or VLAN bond0 is defined"},
		{bridge("vlan20"), "no bond or VLAN vlan20 is defined"},

		{bond("eth0") + workerDocument + bridge("bond0"), ""},
		{bridge("bond0") + workerDocument + bond("eth0"), ""},
		{bridge("bond0") + workerDocument + bond("eth0") + other, "for a bridge that it inherits"},
		{workerDocument + bond("eth0") + other + bridge("bond0"), "no bond or VLAN bond0"},
		{groups + workerDocument + bridge("bond0"), ""},
		{groups + workerDocument + "group: g\n" + bridge("bond0"), ""},
		{groups + workerDocument + "group: h\n" + bridge("bond0"), "no bond or VLAN bond0"},
	} {
		if got := refusal(top + c.text); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s gives %q, want %q", c.text, got, c.want)
		}
	}
}
