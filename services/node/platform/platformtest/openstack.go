package platformtest

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/services/node/platform"
)

// What OpenStack's stand-ins say of every machine.
const (
	OpenStackID     = "6f1d0c52-8a3e-4b7d-9c41-2e5a7b90d3f8"
	OpenStackZone   = "nova"
	OpenStackFlavor = "m1.medium"
)

// An OpenStackStandIn is Nova's metadata service behind Neutron's proxy, or a config drive.
type OpenStackStandIn struct {
	StandIn

	mu sync.Mutex
	// documents are keyed by their paths.
	documents map[string]string
	failure   int
}

// OpenStack returns a machine with no config drive, on a tenant's network with DHCP.
func OpenStack(vm VM) *OpenStackStandIn {
	s := &OpenStackStandIn{documents: novaDocuments(vm, "ovs", "null", `"type": "ipv4_dhcp"`, "")}
	s.documents["latest/meta-data/instance-type"] = OpenStackFlavor
	s.Float(vm.External)
	s.SMBIOS = platform.SMBIOS{
		Vendor:  "OpenStack Foundation",
		Product: "OpenStack Nova",
		Serial:  OpenStackID,
		UUID:    OpenStackID,
	}
	s.Servers = map[string]http.Handler{Metadata: http.HandlerFunc(s.serve)}
	router := net.IP(vm.Gateway.AsSlice())
	via := func(to string) *dhcpv4.Route {
		_, dest, _ := net.ParseCIDR(to)
		return &dhcpv4.Route{Dest: dest, Router: router}
	}
	s.DHCP = []dhcpv4.Modifier{
		dhcpv4.WithOption(dhcpv4.OptClasslessStaticRoute(via("169.254.169.254/32"), via("0.0.0.0/0"))),
		dhcpv4.WithGeneric(dhcpv4.OptionInterfaceMTU, dhcpv4.Uint16(1450).ToBytes()),
		dhcpv4.WithOption(dhcpv4.OptHostName("host-" + strings.ReplaceAll(vm.Address.Addr().String(), ".", "-"))),
	}
	return s
}

// Ironic returns a physical machine with a config drive and a static address. No metadata service answers it, and it
// has no floating address.
func Ironic(vm VM) *OpenStackStandIn {
	dns := fmt.Sprintf(`{"type": "dns", "address": "%s"}`, vm.Gateway)
	network := fmt.Sprintf(`"type": "ipv4", "ip_address": "%s", "netmask": "%s", "services": [%s], `+
		`"routes": [{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "%s"}]`,
		vm.Address.Addr(), dottedMask(vm), dns, vm.Gateway)
	files := novaDocuments(vm, "phy", "1500", network, dns)
	files["ec2/latest/meta-data.json"] = fmt.Sprintf(
		`{"instance-id": "i-0000002a", "instance-type": %q, "local-ipv4": "%s", "public-ipv4": ""}`,
		OpenStackFlavor, vm.Address.Addr())
	return &OpenStackStandIn{StandIn: StandIn{
		SMBIOS: platform.SMBIOS{Vendor: "Supermicro", Product: "Super Server"},
		Label:  "config-2",
		Files:  Volume(files),
	}}
}

func novaDocuments(vm VM, linkType, mtu, network, services string) map[string]string {
	documents := map[string]string{
		"openstack/latest/meta_data.json": fmt.Sprintf(
			`{"uuid": %q, "name": %q, "hostname": %q, "availability_zone": %q, "launch_index": 0, `+
				`"project_id": "0b7c5d1e9f2a4c3b8d6e4f5a1b2c3d4e", "devices": [], "dedicated_cpus": []}`,
			OpenStackID, vm.Name, strings.ToLower(vm.Name)+".novalocal", OpenStackZone),
		"openstack/latest/network_data.json": fmt.Sprintf(
			`{"links": [{"id": "tap3c9e1f07-5b", "type": %q, "mtu": %s, "ethernet_mac_address": "%s"}], `+
				`"networks": [{"id": "network0", "link": "tap3c9e1f07-5b", %s}], "services": [%s]}`,
			linkType, mtu, vm.MAC, network, services),
		"openstack/latest/vendor_data.json": "{}",
	}
	if vm.UserData != nil {
		documents["openstack/latest/user_data"] = string(vm.UserData)
	}
	return documents
}

// Float gives the machine a floating address, or with the zero address none.
func (s *OpenStackStandIn) Float(address netip.Addr) {
	text, _ := address.MarshalText() // it cannot fail
	s.Set("latest/meta-data/public-ipv4", string(text))
}

// Set changes the service's answer for a path.
func (s *OpenStackStandIn) Set(path, answer string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.documents[path] = answer
}

// Fail has the service answer everything with that status, until it is called with 0. Neutron answers 404 for a port
// that it does not know yet, 429 over its rate limit, and 500 if Nova fails.
func (s *OpenStackStandIn) Fail(status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = status
}

func (s *OpenStackStandIn) serve(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	document, ok := s.documents[strings.Trim(r.URL.Path, "/")]
	switch {
	case s.failure != 0:
		http.Error(w, http.StatusText(s.failure), s.failure)
	case !ok:
		http.NotFound(w, r)
	default:
		_, _ = io.WriteString(w, document) // the machine may have hung up
	}
}
