package cloudinit_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/cloudinit"
)

type parser func([]byte) (config.Network, []string, error)

type example struct {
	name  string
	parse parser
	// want is a network in Keelson's configuration.
	file, want string
	// ignored has a part of each line.
	ignored []string
}

func examples() []example {
	return slices.Concat(v1Examples(), v2Examples(), openStackExamples(), interfacesExamples())
}

func (e example) check(t *testing.T, file []byte) {
	t.Helper()
	network, ignored, err := e.parse(file)
	if err != nil {
		t.Fatal(err)
	}
	var wanted config.Network
	if err := yaml.UnmarshalStrict([]byte(e.want), &wanted); err != nil {
		t.Fatal(err)
	}
	got, _ := json.Marshal(network)
	want, _ := json.Marshal(wanted)
	if !bytes.Equal(got, want) {
		t.Errorf("the network is\n%s, want\n%s", got, want)
	}
	if !slices.EqualFunc(ignored, e.ignored, strings.Contains) {
		t.Errorf("it ignores %q, want %q", ignored, e.ignored)
	}
}

func TestFilesGiveTheirSettingsHoweverTheyAreSaved(t *testing.T) {
	for _, e := range examples() {
		windows := strings.ReplaceAll(e.file, "\n", "\r\n")
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
		if err != nil {
			t.Fatal(err)
		}
		for form, file := range map[string]string{"clean": e.file, "Notepad": "\ufeff" + windows, "UTF-16": wide} {
			t.Run(e.name+"/"+form, func(t *testing.T) { e.check(t, []byte(file)) })
		}
	}
}

func TestNameServersThatNobodyAskedForLeaveThoseOfDHCP(t *testing.T) {
	const nic = "version: 1\nconfig:\n- {type: physical, name: eth0, subnets: [{type: dhcp4%s}]}\n" +
		"- {type: nameserver, address: [198.51.100.53], search: [host.test]}"
	for _, e := range []example{
		{name: "Proxmox", parse: cloudinit.Parse, file: fmt.Sprintf(nic, "")},
		{
			name: "a subnet's own", parse: cloudinit.Parse,
			file: fmt.Sprintf(nic, ", dns_nameservers: [192.0.2.53]"), want: "nameservers: [192.0.2.53]",
		},
		{
			name: "configdrive2", parse: cloudinit.ParseInterfaces,
			file: "iface lo inet loopback\ndns_nameservers 198.51.100.53\ndns_search host.test\niface eth0 inet dhcp",
		},
		{
			name: "Nova, with servers only on the IPv6 subnet", parse: cloudinit.ParseOpenStack,
			file: `{"links": [{"id": "tap0", "type": "ovs", "ethernet_mac_address": "fa:16:3e:00:00:01"}],
"networks": [{"link": "tap0", "type": "ipv4_dhcp"},
  {"link": "tap0", "type": "ipv6_slaac", "services": [{"type": "dns", "address": "2001:db8::53"}]}],
"services": [{"type": "dns", "address": "2001:db8::53"}]}`,
		},
	} {
		t.Run(e.name, func(t *testing.T) { e.check(t, []byte(e.file)) })
	}
}

func TestABadFileGivesOneLineAndNoSettings(t *testing.T) {
	v1 := func(entries string) string { return "version: 1\nconfig: [" + entries + "]" }
	subnet := func(fields string) string { return v1("{type: physical, name: eth0, subnets: [{" + fields + "}]}") }
	v2 := func(body string) string { return "{version: 2, " + body + "}" }
	eth0 := func(fields string) string { return v2("ethernets: {eth0: {" + fields + "}}") }
	var many []string
	for i := range 257 {
		many = append(many, fmt.Sprintf("eth%d: {}", i))
	}
	laughs := "version: 2\na: &a {routes: [" + strings.Repeat("{},", 2000) + "]}\nethernets:\n"
	for i := range 2000 {
		laughs += fmt.Sprintf("  eth%d: *a\n", i)
	}
	for _, c := range [][2]string{
		{"ethernets: {}", `needs "version: 1"`},
		{"version: 3", "must be 1 or 2"},
		{"- a", "line 1"},
		{"version: 2\nethernets:\n\teth0: {}", "line 3"},
		{"version: 2\nversion: 2", "already defined"},
		{"#" + strings.Repeat(" ", cloudinit.MaxSize), "larger than 128 KiB"},
		{strings.Repeat("[", 20000), "depth"},
		{laughs, "aliasing"},
		{v2("ethernets: {" + strings.Join(many, ",") + "}"), "more than 256 links"},
		{v1("{type: fysical}"), `"fysical" is unknown`},
		{v1("{type: physical}"), "has no name"},
		{v1("{type: physical, name: eth0}, {type: physical, name: eth0}"), "defined twice"},
		{v1("{type: physical, name: eth0, mac_address: zz, mtu: 1400}"), "not a hardware address"},
		{subnet("type: statik"), `"statik" is unknown`},
		{subnet("type: static, address: 192.0.2.300/24"), "not an IP address"},
		{subnet("type: static, address: 192.0.2.3, netmask: 255.0.255.0"), "255.0.255.0"},
		{subnet("type: static, address: 192.0.2.3, netmask: 'ffff::'"), "ffff::"},
		{subnet("type: static, address: 192.0.2.3/24, gateway: router"), `gateway "router"`},
		{eth0("addresses: [192.0.2.3]"), "needs a prefix length"},
		{eth0("addresses: [224.0.0.1/24]"), "not a unicast address"},
		{eth0("dhcp4: maybe"), "neither true nor false"},
		{eth0("mtu: big"), "not a whole number"},
		{eth0("mtu: 68"), "from 1280"},
		{eth0("routes: [{to: 0.0.0.0/0, via: 'fe80::1'}]"), "another family"},
		{eth0("match: {mac: '52:54:00:00:00:01'}"), "only a macaddress"},
		{v2("ethernets: {eno1: {mtu: 9000}, eno2: {}}"), `no NIC is named "eno1"`},
		{v2("bonds: {bond0: {}}"), "on 0 links"},
		{v2("bonds: {bond0: {interfaces: [bond0]}}"), "cannot put"},
		{v2("bonds: {bond0: {interfaces: [eth0], parameters: {mode: 9}}}"), "must be one of"},
		{v2("bridges: {br0: {interfaces: [v]}}, vlans: {v: {id: 2, link: br0}}"), "is a bridge or is on one"},
		{v2("bridges: {br0: {interfaces: [eth0]}}, vlans: {v: {id: 2, link: eth0}}"), "VLANs of its own"},
		{v2("vlans: {a: {id: 2, link: eth0}, b: {id: 3, link: a}}"), "cannot put"},
		{v2("vlans: {a: {id: 2, link: eth0}, b: {id: 2, link: eth1}}"), "used twice"},
	} {
		expectRefusal(t, cloudinit.Parse, c[0], c[1])
	}
	expectRefusal(t, cloudinit.ParseOpenStack, `{"networks": [{"link": "a"}]}`, "not defined")
	expectRefusal(t, cloudinit.ParseOpenStack, `<html>`, "line 1")
	expectRefusal(t, cloudinit.ParseInterfaces, "iface eth0 inet", "line 1: iface needs")
	expectRefusal(t, cloudinit.ParseInterfaces, "iface br0 inet dhcp\nbridge_ports eth0", "line 2: bonds, bridges")
	expectRefusal(t, cloudinit.ParseInterfaces, "iface eth0.5 inet static\naddress 192.0.2.3/24", "no NIC is named")
}

func expectRefusal(t *testing.T, parse parser, file, want string) {
	t.Helper()
	network, _, err := parse([]byte(file))
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("%.100q gives the error %v, want one line with %q", file, err, want)
	}
	if got, _ := json.Marshal(network); string(got) != "{}" {
		t.Errorf("%.100q gives the settings %s", file, got)
	}
}

func TestWhatIsIgnoredFitsOnAScreen(t *testing.T) {
	file := "version: 2\n"
	for i := range 100 {
		file += fmt.Sprintf("\"%d\\n%s\": 1\n", i, strings.Repeat("x", 500))
	}
	_, ignored, err := cloudinit.Parse([]byte(file))
	if all := strings.Join(ignored, ""); err != nil || len(ignored) != 17 || len(all) > 2000 ||
		strings.Contains(all, "\n") {
		t.Errorf("it ignores %q, with the error %v", ignored, err)
	}
}

func FuzzOnlyValidSettingsComeOut(f *testing.F) {
	for _, e := range examples() {
		f.Add([]byte(e.file))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		for _, parse := range []parser{cloudinit.Parse, cloudinit.ParseOpenStack, cloudinit.ParseInterfaces} {
			network, _, _ := parse(file)
			if err := network.Check(); err != nil {
				t.Error(err)
			}
		}
	})
}
