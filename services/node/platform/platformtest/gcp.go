package platformtest

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/node/platform"
)

// A GCPStandIn is an e2-standard-2 in the zone europe-west4-b of the project example-project.
type GCPStandIn struct {
	StandIn

	mu sync.Mutex
	// values are keyed by their path under /computeMetadata/v1/.
	values map[string]string
	nics   []GCPNIC
	// failure is the status of every answer, or 0.
	failure           int
	requests, waiting int
	changes           notify.Notifier
}

// A GCPNIC is a network interface as the metadata lists it.
type GCPNIC struct {
	AccessConfigs     []GCPAccessConfig `json:"accessConfigs"`
	DNSServers        []string          `json:"dnsServers"`
	ForwardedIPs      []string          `json:"forwardedIps"`
	ForwardedIPv6s    []string          `json:"forwardedIpv6s,omitempty"`
	Gateway           string            `json:"gateway"`
	GatewayIPv6       string            `json:"gatewayIpv6,omitempty"`
	IP                string            `json:"ip"`
	IPAliases         []string          `json:"ipAliases"`
	IPv6              []string          `json:"ipv6,omitempty"`
	IPv6s             []string          `json:"ipv6s,omitempty"`
	MAC               string            `json:"mac"`
	MTU               int               `json:"mtu"`
	Network           string            `json:"network"`
	SubnetMask        string            `json:"subnetmask"`
	TargetInstanceIPs []string          `json:"targetInstanceIps"`
}

// A GCPAccessConfig has an empty address if the NIC has no external one.
type GCPAccessConfig struct {
	ExternalIP string `json:"externalIp"`
	Type       string `json:"type"`
}

// GCP returns Compute Engine, on a network with the default MTU.
func GCP(vm VM) *GCPStandIn {
	external, _ := vm.External.MarshalText() // empty if there is none
	g := &GCPStandIn{
		values: map[string]string{
			"project/project-id":         "example-project",
			"project/numeric-project-id": "123456789012",
			"instance/id":                "4520031799277581759",
			"instance/name":              vm.Name,
			"instance/hostname":          vm.Name + ".europe-west4-b.c.example-project.internal",
			"instance/zone":              "projects/123456789012/zones/europe-west4-b",
			"instance/machine-type":      "projects/123456789012/machineTypes/e2-standard-2",
			"instance/preempted":         "FALSE",
			"instance/maintenance-event": "NONE",
		},
		nics: []GCPNIC{{
			AccessConfigs:     []GCPAccessConfig{{ExternalIP: string(external), Type: "ONE_TO_ONE_NAT"}},
			DNSServers:        []string{"169.254.169.254"},
			ForwardedIPs:      []string{},
			Gateway:           vm.Gateway.String(),
			IP:                vm.Address.Addr().String(),
			IPAliases:         []string{},
			MAC:               vm.MAC.String(),
			MTU:               1460,
			Network:           "projects/123456789012/networks/default",
			SubnetMask:        net.IP(net.CIDRMask(vm.Address.Bits(), 32)).String(),
			TargetInstanceIPs: []string{},
		}},
	}
	if vm.UserData != nil {
		g.values["instance/attributes/user-data"] = string(vm.UserData)
	}
	g.SMBIOS = platform.SMBIOS{
		Vendor:      "Google",
		Product:     "Google Compute Engine",
		Serial:      "GoogleCloud-5C0F8A1E7B3D49A2860E1F47D9C3B5A8",
		UUID:        "5c0f8a1e-7b3d-49a2-860e-1f47d9c3b5a8",
		BIOSVendor:  "Google",
		BIOSVersion: "Google",
	}
	g.Servers = map[string]http.Handler{Metadata: http.HandlerFunc(g.serve)}
	g.DHCP = gcpDHCP(vm, g.values["instance/hostname"])
	return g
}

// gcpDHCP gives a /32, so that even the neighbours are behind the router.
func gcpDHCP(vm VM, hostname string) []dhcpv4.Modifier {
	server, router := net.IPv4(169, 254, 169, 254), net.IP(vm.Gateway.AsSlice())
	_, domain, _ := strings.Cut(hostname, ".")
	return []dhcpv4.Modifier{
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(server)),
		dhcpv4.WithNetmask(net.CIDRMask(32, 32)),
		dhcpv4.WithRouter(router),
		dhcpv4.WithOption(dhcpv4.OptClasslessStaticRoute(
			&dhcpv4.Route{Dest: ranges.ToIPNet(ranges.Single(vm.Gateway)), Router: net.IPv4zero},
			&dhcpv4.Route{Dest: ranges.ToIPNet(netip.MustParsePrefix("0.0.0.0/0")), Router: router},
		)),
		dhcpv4.WithGeneric(dhcpv4.OptionInterfaceMTU, dhcpv4.Uint16(1460).ToBytes()),
		dhcpv4.WithDNS(server),
		dhcpv4.WithOption(dhcpv4.OptNTPServers(server)),
		dhcpv4.WithOption(dhcpv4.OptHostName(hostname)),
		dhcpv4.WithOption(dhcpv4.OptDomainName(domain)),
		dhcpv4.WithDomainSearchList(domain, "c.example-project.internal", "google.internal"),
	}
}

func (g *GCPStandIn) change(edit func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	edit()
	g.changes.Notify()
}

// Set gives a value to a key such as "instance/maintenance-event".
func (g *GCPStandIn) Set(key, value string) { g.change(func() { g.values[key] = value }) }

// Preempt gives notice. Compute Engine would press the power button too.
func (g *GCPStandIn) Preempt() { g.Set("instance/preempted", "TRUE") }

// Forward puts the machine behind load balancers with those addresses, and no others.
func (g *GCPStandIn) Forward(addresses ...string) {
	g.EditNIC(0, func(nic *GCPNIC) { nic.ForwardedIPs = append([]string{}, addresses...) })
}

// EditNIC changes one, or adds the next.
func (g *GCPStandIn) EditNIC(index int, edit func(*GCPNIC)) {
	g.change(func() {
		if index == len(g.nics) {
			g.nics = append(g.nics, GCPNIC{})
		}
		edit(&g.nics[index])
	})
}

// Fail answers all requests with that status, those that wait included, until it is called with 0. During
// maintenance the real server answers 503.
func (g *GCPStandIn) Fail(status int) { g.change(func() { g.failure = status }) }

// Requests returns how many have come, and how many of them are waiting for a change.
func (g *GCPStandIn) Requests() (all, waiting int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.requests, g.waiting
}

func (g *GCPStandIn) count(counter *int, by int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	*counter += by
}

func (g *GCPStandIn) serve(w http.ResponseWriter, r *http.Request) {
	g.count(&g.requests, 1)
	w.Header().Set("Metadata-Flavor", "Google")
	w.Header().Set("Server", "Metadata Server for VM")
	status, value := g.look(r)
	if status == http.StatusOK && r.FormValue("wait_for_change") == "true" {
		status, value = g.await(r, value)
	}
	if status != http.StatusOK {
		http.Error(w, http.StatusText(status), status)
		return
	}
	w.Header().Set("ETag", gcpETag(value))
	_, _ = w.Write([]byte(value)) // the client may have gone
}

func gcpETag(value string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(value))) }

// await returns when the value is not the one with last_etag, or with no such parameter not the current one, or after
// timeout_sec.
func (g *GCPStandIn) await(r *http.Request, current string) (status int, value string) {
	seen := gcpETag(current)
	if r.Form.Has("last_etag") {
		seen = r.FormValue("last_etag")
	}
	var timeout <-chan time.Time
	if r.Form.Has("timeout_sec") {
		seconds, err := strconv.ParseUint(r.FormValue("timeout_sec"), 10, 31)
		if err != nil {
			return http.StatusBadRequest, ""
		}
		timeout = time.After(time.Duration(seconds) * time.Second)
	}
	g.count(&g.waiting, 1)
	defer g.count(&g.waiting, -1)
	for {
		changed := g.changes.Changed()
		if status, value = g.look(r); status != http.StatusOK || gcpETag(value) != seen {
			return status, value
		}
		select {
		case <-changed:
		case <-timeout:
			return status, value
		case <-r.Context().Done():
			return status, value
		}
	}
}

func (g *GCPStandIn) look(r *http.Request) (status int, value string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	key, isV1 := strings.CutPrefix(r.URL.Path, "/computeMetadata/v1/")
	value, exists := g.values[key]
	switch {
	case g.failure != 0:
		return g.failure, ""
	case r.Header.Get("Metadata-Flavor") != "Google" || r.Header.Get("X-Forwarded-For") != "":
		return http.StatusForbidden, ""
	case r.Method != http.MethodGet:
		return http.StatusMethodNotAllowed, ""
	case isV1 && key == "instance/network-interfaces/":
		return g.listNICs(r)
	case !isV1 || !exists:
		return http.StatusNotFound, ""
	case r.FormValue("alt") == "json":
		return http.StatusOK, strconv.Quote(value)
	}
	return http.StatusOK, value
}

func (g *GCPStandIn) listNICs(r *http.Request) (status int, value string) {
	if r.FormValue("recursive") == "true" {
		list, _ := json.Marshal(g.nics) // it has only strings and numbers
		return http.StatusOK, string(list)
	}
	if r.FormValue("wait_for_change") == "true" { // a directory can be waited for only with its contents
		return http.StatusBadRequest, ""
	}
	for i := range g.nics {
		value += fmt.Sprintf("%d/\n", i)
	}
	return http.StatusOK, value
}
