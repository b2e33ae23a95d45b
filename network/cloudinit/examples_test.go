package cloudinit_test

import "github.com/keelson-os/keelson/network/cloudinit"

func v1Examples() []example {
	return []example{{
		name:  "Proxmox, static and DHCP",
		parse: cloudinit.Parse,
		file: `version: 1
config:
    - type: physical
      name: eth0
      mac_address: 'bc:24:11:00:00:01'
      subnets:
      - type: static
        address: '192.0.2.10'
        netmask: '255.255.255.128'
        gateway: '192.0.2.1'
      - type: static6
        address: '2001:db8::10/64'
        gateway: '2001:db8::1'
    - type: physical
      name: eth1
      mac_address: 'bc:24:11:00:00:02'
      subnets:
      - type: dhcp4
      - type: dhcp6
    - type: nameserver
      address:
      - '127.0.0.1'
      - '192.0.2.53'
      search:
      - 'Example.com.'
`,
		want: `
interfaces:
- match: {mac: "bc:24:11:00:00:01"}
  addresses: [192.0.2.10/25, "2001:db8::10/64"]
  gateway: 192.0.2.1
  routes: [{to: "::/0", via: "2001:db8::1"}]
nameservers: [192.0.2.53]
search: [example.com]`,
		ignored: []string{`DHCPv6 on "eth1"`, `name server "127.0.0.1"`},
	}, {
		name:  "Proxmox, with no settings",
		parse: cloudinit.Parse,
		file:  "version: 1\nconfig:\n    - type: nameserver\n",
	}, {
		name:    "only IPv6",
		parse:   cloudinit.Parse,
		file:    "version: 1\nconfig: [{type: physical, name: eth0, subnets: [{type: ipv6_slaac}]}]",
		ignored: []string{"a node needs one"},
	}, {
		name:  "an alias, a zone, and a subnet with no type",
		parse: cloudinit.Parse,
		file: `config:
- {type: physical, name: eth0, mac_address: 96:00:00:AB:00:01, subnets: [{type: dhcp, ipv4: true}]}
- type: physical
  name: eth0:0
  subnets:
  - address: 2001:db8::1/64
    gateway: fe80::1
    dns_nameservers: 192.0.2.1 192.0.2.2, 192.0.2.1 192.0.2.3 192.0.2.4
    routes: [{network: '::', netmask: 0, gateway: fe80::1%eth0}]
version: 1`,
		want: `
interfaces:
- {match: {mac: "96:00:00:ab:00:01"}, addresses: ["2001:db8::1/64"], routes: [{to: "::/0", via: "fe80::1"}]}
nameservers: [192.0.2.1, 192.0.2.2, 192.0.2.3]`,
	}, {
		name:  "a bridge on a VLAN on a bond",
		parse: cloudinit.Parse,
		file: `network:
  version: 1
  config:
  - {type: route, destination: 198.51.100.7/24, gateway: 192.0.2.2, metric: 3}
  - {type: route, destination: 203.0.113.0/24, gateway: 10.9.9.9}
  - {type: physical, name: a, mac_address: 52:54:00:12:34:01}
  - {type: physical, name: b, mac_address: 52:54:00:12:34:02}
  - type: bond
    name: trunk
    mac_address: 52:54:00:12:34:02
    mtu: 9000
    bond_interfaces: [a, b]
    params: {bond-mode: 4, bond_lacp_rate: 1, bond-xmit-hash-policy: 1, bond-miimon: 100, bond-min-links: 2}
    subnets: [{type: dhcp}, {type: static, address: 10.0.0.2/8, control: manual}]
  - {type: vlan, name: trunk.20, vlan_link: trunk, vlan_id: 20, mtu: 1400}
  - type: bridge
    name: vmbr0
    bridge_interfaces: [trunk.20]
    params: {bridge_stp: 'off', bridge_fd: 0}
    subnets: [{type: static, address: 192.0.2.10}]`,
		want: `
bonds:
- name: bond0
  mode: 802.3ad
  lacpRate: fast
  hashPolicy: layer3+4
  members: [{mac: "52:54:00:12:34:02"}, {mac: "52:54:00:12:34:01"}]
  mtu: 9000
  vlans: [{id: 20, mtu: 1400}]
bridges:
- name: br0
  members: [{name: vlan20}]
  stp: false
  mtu: 1400
  addresses: [192.0.2.10/24]
  routes: [{to: 198.51.100.0/24, via: 192.0.2.2, metric: 3}]`,
		ignored: []string{"route to 203.0.113.0/24", `"min-links"`},
	},
		{name: "empty", parse: cloudinit.Parse},
		{name: "only a comment", parse: cloudinit.Parse, file: "---\n# nothing\n"},
		{name: "disabled", parse: cloudinit.Parse, file: "network: {config: disabled}"},
	}
}

func v2Examples() []example {
	return []example{{
		name:  "Terraform's yamlencode, with the only NIC under udev's name",
		parse: cloudinit.Parse,
		file: `"ethernets":
  "ens3":
    "addresses":
    - "192.0.2.10/24"
    "dhcp4": "false"
    "gateway4": "192.0.2.1"
    "mtu": "1450"
    "nameservers":
      "addresses":
      - "192.0.2.53"
"version": "2"
`,
		want: `
interfaces: [{match: {name: "eth*"}, addresses: [192.0.2.10/24], gateway: 192.0.2.1, mtu: 1450}]
nameservers: [192.0.2.53]`,
		ignored: []string{"the first NIC takes its place"},
	}, {
		name:  "DHCP under any name",
		parse: cloudinit.Parse,
		file:  "{\n\t\"version\": 2,\n\t\"ethernets\": {\"eno1\": {\"dhcp4\": true}, \"x\": {\"dhcp4\": \"yes\"}}\n}",
	}, {
		name:  "names that say where a NIC is",
		parse: cloudinit.Parse,
		file: `version: 2
renderer: networkd
ethernets:
  enp10s18f1: &jumbo {dhcp4: yes, mtu: 9000}
  ens18: {<<: *jumbo, accept-ra: no}
  enx525400ab0001: {dhcp4: on, addresses: [{192.0.2.3/24: {label: x}}]}
  eth7: {}
  lan: {match: {macaddress: 52-54-00-AB-00-02, name: ens9}, set-name: lan, mtu: 1400, dhcp4: true}
  rest: {match: {name: "en*", driver: virtio_net}, mtu: 1300, dhcp4: true}`,
		want: `
interfaces:
- {match: {busPath: "0000:0a:12.1"}, mtu: 9000}
- {match: {busPath: "0000:00:12.0"}, mtu: 9000, slaac: false}
- {match: {mac: "52:54:00:ab:00:01"}, addresses: [192.0.2.3/24], dhcp: true}
- {match: {name: eth7}, dhcp: false}
- {match: {mac: "52:54:00:ab:00:02"}, mtu: 1400}
- {match: {name: "eth*", driver: virtio_net}, mtu: 1300}`,
	}, {
		name:  "routes",
		parse: cloudinit.Parse,
		file: `version: 2
wifis: {}
ethernets:
  eth0:
    addresses: [192.0.2.10/32, "fe80::5/64"]
    routing-policy: []
    routes:
    - {to: default, via: 198.51.100.1, on-link: true}
    - {to: default, via: "fe80::1"}
    - {to: 198.51.100.1, via: 0.0.0.0, scope: link}
    - {to: 10.0.0.0/8, via: 198.51.100.1, table: 7}
  eth1:
    addresses: [203.0.113.2/24]
    routes: [{to: 0.0.0.0/0, via: 203.0.113.1, metric: 200}]`,
		want: `
interfaces:
- match: {name: eth0}
  addresses: [192.0.2.10/32]
  routes: [{to: 0.0.0.0/0, via: 198.51.100.1, metric: 1}, {to: "::/0", via: "fe80::1"}, {to: 198.51.100.1/32}]
- {match: {name: eth1}, addresses: [203.0.113.2/24], routes: [{to: 0.0.0.0/0, via: 203.0.113.1, metric: 200}]}`,
		ignored: []string{`"wifis"`, `"routing-policy"`, "fe80::5/64", "10.0.0.0/8"},
	}, {
		name:  "bonds and VLANs",
		parse: cloudinit.Parse,
		file: `version: 2
ethernets: {eth0: {dhcp4: true}}
bonds:
  agg: {interfaces: [eth0, eth1], parameters: {mode: active-backup, lacp-rate: fast}}
  bond0: {interfaces: [eth2], macaddress: "02:00:00:00:00:01", dhcp4: true}
bridges: {br9: {}}
vlans: {lan: {id: 010, link: agg, addresses: [192.0.2.10/24]}}`,
		want: `
bonds:
- name: bond1
  mode: active-backup
  members: [{name: eth0}, {name: eth1}]
  dhcp: false
  vlans: [{id: 10, addresses: [192.0.2.10/24]}]
- {name: bond0, mode: balance-rr, members: [{name: eth2}]}`,
		ignored: []string{`bridge "br9"`, `routes of "eth0"`, "02:00:00:00:00:01"},
	}}
}

func openStackExamples() []example {
	return []example{{
		name:  "Nova, with DHCP and SLAAC",
		parse: cloudinit.ParseOpenStack,
		file: `{"links": [{"id": "tap1", "type": "ovs", "mtu": null, "ethernet_mac_address": "fa:16:3e:00:00:01"}],
"networks": [{"id": "network0", "type": "ipv4_dhcp", "link": "tap1"},
 {"type": "ipv6_slaac", "link": "tap1", "ip_address": "2001:db8::f816:3eff:fe00:1", "netmask": "ffff:ffff:ffff:ffff::",
  "routes": [{"network": "::", "netmask": "::", "gateway": "2001:db8::1"}], "services": []}], "services": []}`,
	}, {
		name:  "Nova, with stateful DHCPv6",
		parse: cloudinit.ParseOpenStack,
		file: `{"links": [{"id": "tap1", "type": "bridge", "mtu": 1450, "ethernet_mac_address": "fa:16:3e:00:00:01"}],
"networks": [{"type": "ipv4_dhcp", "link": "tap1"},
 {"type": "ipv6_dhcpv6-stateful", "link": "tap1", "ip_address": "2001:db8::7", "netmask": "ffff:ffff:ffff:ffff::",
  "routes": [{"network": "::", "netmask": "::", "gateway": "2001:db8::1"}]}]}`,
		want: `
interfaces:
- match: {mac: "fa:16:3e:00:00:01"}
  mtu: 1450
  addresses: ["2001:db8::7/64"]
  routes: [{to: "::/0", via: "2001:db8::1"}]`,
	}, {
		name:  "Ironic, with a port group and a VLAN",
		parse: cloudinit.ParseOpenStack,
		file: `{"links": [
 {"id": "tap1", "vif_id": "x", "type": "bond", "mtu": 9000, "ethernet_mac_address": "0c:42:a1:00:00:02",
  "bond_mode": "802.3ad", "bond_links": ["p1", "p2"], "bond_xmit_hash_policy": "layer2+3", "bond_miimon": 100},
 {"id": "v", "type": "vlan", "vlan_link": "tap1", "vlan_id": 30, "vlan_mac_address": "0c:42:a1:00:00:02"},
 {"id": "p1", "type": "phy", "ethernet_mac_address": "0c:42:a1:00:00:01"},
 {"id": "p2", "type": "phy", "ethernet_mac_address": "0c:42:a1:00:00:02"}],
"networks": [
 {"type": "ipv4", "link": "tap1", "ip_address": "192.0.2.10", "netmask": "255.255.255.0",
  "routes": [{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "192.0.2.1"},
   {"network": "10.0.0.0", "netmask": "255.0.0.0", "gateway": "192.0.2.2"}],
  "services": [{"type": "dns", "address": "192.0.2.53"}]},
 {"type": "ipv6", "link": "v", "ip_address": "2001:db8::10/48"}],
"services": [{"type": "dns", "address": "192.0.2.53"}, {"type": "dns", "address": "192.0.2.54"}]}`,
		want: `
bonds:
- name: bond0
  mode: 802.3ad
  hashPolicy: layer2+3
  members: [{mac: "0c:42:a1:00:00:02"}, {mac: "0c:42:a1:00:00:01"}]
  mtu: 9000
  addresses: [192.0.2.10/24]
  gateway: 192.0.2.1
  routes: [{to: 10.0.0.0/8, via: 192.0.2.2}]
  vlans: [{id: 30, addresses: ["2001:db8::10/48"], dhcp: false, slaac: false}]
nameservers: [192.0.2.53, 192.0.2.54]`,
	}, {name: "Nova, with no ports", parse: cloudinit.ParseOpenStack, file: "{}"}}
}

func interfacesExamples() []example {
	return []example{{
		name:  "Proxmox's configdrive2",
		parse: cloudinit.ParseInterfaces,
		file: `auto lo
iface lo inet loopback

        dns_nameservers 192.0.2.53 192.0.2.54
        dns_search example.com
auto eth0
iface eth0 inet static
        address 192.0.2.10
        netmask 255.255.255.0
        gateway 192.0.2.1
iface eth0 inet6 static
        address 2001:db8::10
        netmask 56
auto eth1
iface eth1 inet dhcp
iface eth1 inet6 auto
`,
		want: `
interfaces: [{match: {name: eth0}, addresses: [192.0.2.10/24, "2001:db8::10/56"], gateway: 192.0.2.1}]
nameservers: [192.0.2.53, 192.0.2.54]
search: [example.com]`,
	}, {
		name:    "interfaces with a MAC address and a command",
		parse:   cloudinit.ParseInterfaces,
		file:    "# a\niface ens3 inet dhcp\n\thwaddress ether 52:54:00:AB:00:01\n\tmtu 1400\n\tpost-up true\n",
		want:    `interfaces: [{match: {mac: "52:54:00:ab:00:01"}, mtu: 1400}]`,
		ignored: []string{`"post-up"`},
	}}
}
