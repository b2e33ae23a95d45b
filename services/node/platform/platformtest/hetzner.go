package platformtest

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/services/node/platform"
)

// A HetznerStandIn is Hetzner's cloud. Set its fields before it serves.
type HetznerStandIn struct {
	StandIn
	Datacenter string
	// IPv6 is the server's address in its /64. With neither that nor an external address, it has no public NIC.
	IPv6 netip.Prefix
	// Private are the numbers of its NICs in private networks. NIC N has the address 10.N.0.2.
	Private []int

	vm VM
}

// Hetzner returns the server 4711 in fsn1-dc14, with the IPv6 address 2001:db8:4711::1. A real server holds its
// public IPv4 address itself. This one gets the VM's Address by DHCP, and calls External its public one.
func Hetzner(vm VM) *HetznerStandIn {
	s := &HetznerStandIn{Datacenter: "fsn1-dc14", IPv6: netip.MustParsePrefix("2001:db8:4711::1/64"), vm: vm}
	s.SMBIOS = platform.SMBIOS{
		Vendor:     "Hetzner",
		Product:    "vServer",
		Serial:     "4711",
		UUID:       "0f6a2c1e-7b3d-4e59-8a41-c2d95e7b1f30",
		BIOSVendor: "Hetzner",
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /hetzner/v1/metadata", s.describe)
	mux.HandleFunc("GET /hetzner/v1/metadata/private-networks", s.listPrivate)
	mux.HandleFunc("GET /hetzner/v1/userdata", s.giveUserData)
	s.Servers = map[string]http.Handler{Metadata: mux}
	s.DHCP = []dhcpv4.Modifier{
		dhcpv4.WithNetmask(net.CIDRMask(32, 32)),
		dhcpv4.WithRouter(net.IP{172, 31, 1, 1}),
		dhcpv4.WithDNS(net.IP{185, 12, 64, 1}, net.IP{185, 12, 64, 2}),
		dhcpv4.WithoutOption(dhcpv4.OptionNTPServers),
	}
	return s
}

func (s *HetznerStandIn) describe(w http.ResponseWriter, _ *http.Request) {
	var public, subnets string
	if s.vm.External.IsValid() {
		public, subnets = s.vm.External.String(), `    - dns_nameservers:
      - 185.12.64.1
      - 185.12.64.2
      ipv4: true
      type: dhcp
`
	}
	if s.IPv6.IsValid() {
		subnets += fmt.Sprintf(`    - address: %s
      dns_nameservers:
      - 2a01:4ff:ff00::add:1
      - 2a01:4ff:ff00::add:2
      gateway: fe80::1
      ipv6: true
      type: static
`, s.IPv6)
	}
	nics := " []\n"
	if subnets != "" {
		const entry = "\n  - mac_address: %s\n    name: eth0\n    subnets:\n%s    type: physical\n"
		nics = fmt.Sprintf(entry, s.vm.MAC, subnets)
	}
	fmt.Fprintf(w, `availability-zone: %s
hostname: %s
instance-id: %s
local-ipv4: ''
network-config:
  config:%s  version: 1
public-ipv4: '%s'
public-keys: []
region: eu-central
vendor_data: "#cloud-config\n"
`, s.Datacenter, s.vm.Name, s.SMBIOS.Serial, nics, public)
}

func (s *HetznerStandIn) listPrivate(w http.ResponseWriter, _ *http.Request) {
	const entry = `- ip: 10.#.0.2
  alias_ips: []
  interface_num: #
  mac_address: 86:00:00:2a:7d:e#
  network_id: 123#
  network_name: network-#
  network: 10.#.0.0/16
  subnet: 10.#.0.0/24
  gateway: 10.#.0.1
`
	if len(s.Private) == 0 {
		fmt.Fprintln(w, "[]")
	}
	for _, n := range s.Private {
		fmt.Fprintf(w, "%s", strings.ReplaceAll(entry, "#", fmt.Sprint(n)))
	}
}

func (s *HetznerStandIn) giveUserData(w http.ResponseWriter, _ *http.Request) {
	if len(s.vm.UserData) == 0 {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	fmt.Fprintf(w, "%s", s.vm.UserData)
}
