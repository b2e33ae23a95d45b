package platformtest

import (
	"encoding/base64"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/services/node/platform"
)

// AzureWire is where Azure has its wire server. Its name server has the same address.
const AzureWire = "168.63.129.16:80"

const (
	azureSubscription = "8d10da13-8125-4ba9-a717-bf7490507b3d"
	azureContainer    = "c6d5526c-5ac2-4200-b6e2-56f2b70c5ab2"
	azureRole         = "b61f93d0-e1ed-40b2-b067-22c243233448._vm"
)

// An AzureStandIn is Azure: IMDS with its scheduled events, and the wire server. Set its fields before it serves.
type AzureStandIn struct {
	StandIn
	// Name is the resource's, and ComputerName the host's. ScaleSet is empty for a machine that is in none.
	Name, ComputerName, ScaleSet string
	// Resource is the end of the resource ID, after the provider.
	Resource string
	// Zone is empty for a machine that is in none. Priority is "Spot" at first.
	Zone, Priority string
	// BasicSKU is the older kind of public address, which IMDS lists with the NIC.
	BasicSKU   bool
	CustomData bool
	// IPv6 is the NIC's address, and ExternalIPv6 the public one that leads to it. Both may be invalid.
	IPv6, ExternalIPv6 netip.Addr
	// EventsDelay is how long it takes to turn scheduled events on.
	EventsDelay time.Duration

	vm VM

	mu sync.Mutex
	// recent are the times of the last second's requests to IMDS.
	recent      []time.Time
	incarnation int
	reports     int
	// eventsFrom is zero until the machine asks for events.
	eventsFrom time.Time
	events     []AzureEvent
}

// An AzureEvent is a scheduled event.
type AzureEvent struct {
	ID           string `json:"EventId"`
	Type         string `json:"EventType"`
	Status       string `json:"EventStatus"`
	Source       string `json:"EventSource"`
	ResourceType string
	Resources    []string
	NotBefore    string
}

// Azure returns a Spot machine of the size Standard_D2s_v5, in zone 2 of westeurope and the resource group Keelson-RG.
func Azure(vm VM) *AzureStandIn {
	s := &AzureStandIn{
		Name:         vm.Name,
		ComputerName: vm.Name,
		Resource:     "virtualMachines/" + vm.Name,
		Zone:         "2",
		Priority:     "Spot",
		vm:           vm,
		incarnation:  1,
	}
	s.SMBIOS = platform.SMBIOS{
		Vendor:     "Microsoft Corporation",
		Product:    "Virtual Machine",
		Serial:     "0000-0012-5734-9112-4871-6609-41",
		UUID:       "5c08b38e-4d57-4c23-ac45-aca61037f084",
		AssetTag:   "7783-7084-3265-9085-8269-3286-77",
		BIOSVendor: "Microsoft Corporation",
	}
	s.Servers = map[string]http.Handler{
		Metadata:  http.HandlerFunc(s.serveIMDS),
		AzureWire: http.HandlerFunc(s.serveWire),
	}
	wire := net.IP{168, 63, 129, 16}
	route := func(to net.IP, bits int) *dhcpv4.Route {
		return &dhcpv4.Route{Dest: &net.IPNet{IP: to, Mask: net.CIDRMask(bits, 32)}, Router: vm.Gateway.AsSlice()}
	}
	routes := []*dhcpv4.Route{route(net.IP{0, 0, 0, 0}, 0), route(wire, 32), route(net.IP{169, 254, 169, 254}, 32)}
	s.DHCP = []dhcpv4.Modifier{
		dhcpv4.WithLeaseTime(math.MaxUint32),
		dhcpv4.WithDNS(wire),
		dhcpv4.WithOption(dhcpv4.OptClasslessStaticRoute(routes...)),
		dhcpv4.WithGeneric(dhcpv4.GenericOptionCode(245), wire),
		dhcpv4.WithoutOption(dhcpv4.OptionNTPServers),
	}
	return s
}

// Reports returns how often the machine has reported that it is ready.
func (s *AzureStandIn) Reports() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reports
}

// NewGoal replaces the goal state, so that a report on the last one is refused.
func (s *AzureStandIn) NewGoal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.incarnation++
}

// Watched reports whether the machine has asked for scheduled events.
func (s *AzureStandIn) Watched() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.eventsFrom.IsZero()
}

// Preempt gives the machine the 30 seconds' notice of an eviction.
func (s *AzureStandIn) Preempt() { s.Schedule("Preempt", "Platform", 30*time.Second, s.Name) }

// Schedule adds an event for the named machines. One with no notice has started.
func (s *AzureStandIn) Schedule(kind, source string, notice time.Duration, machines ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := AzureEvent{
		ID:           fmt.Sprintf("C7061BAC-AFDC-4513-B24B-%012X", len(s.events)),
		Type:         kind,
		Status:       "Started",
		Source:       source,
		ResourceType: "VirtualMachine",
		Resources:    machines,
	}
	if notice > 0 {
		e.Status, e.NotBefore = "Scheduled", time.Now().Add(notice).UTC().Format(http.TimeFormat)
	}
	s.events = append(s.events, e)
}

// Events returns all that were scheduled. Those that the machine has approved have started.
func (s *AzureStandIn) Events() []AzureEvent {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]AzureEvent{}, s.events...)
}

func (s *AzureStandIn) serveIMDS(w http.ResponseWriter, r *http.Request) {
	versions := map[string][]string{
		"/metadata/instance":                  {"2021-01-01", "2021-02-01", "2021-08-01", "2021-10-01", "2025-04-07"},
		"/metadata/instance/compute/userData": {"2021-01-01", "2021-02-01", "2021-08-01", "2021-10-01", "2025-04-07"},
		"/metadata/loadbalancer":              {"2020-10-01"},
		"/metadata/scheduledevents":           {"2019-08-01", "2020-07-01"},
	}[r.URL.Path]
	query := r.URL.Query()
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	switch {
	case !strings.EqualFold(r.Header.Get("Metadata"), "true"), r.Header.Get("X-Forwarded-For") != "":
		azureRefuse(w, http.StatusBadRequest, "it needs the header Metadata, and must not come through a proxy")
	case !s.admit():
		azureRefuse(w, http.StatusTooManyRequests, "too many requests")
	case versions == nil:
		azureRefuse(w, http.StatusNotFound, "not found")
	case len(query["api-version"]) != 1 || !slices.Contains(versions, query.Get("api-version")):
		azureRefuse(w, http.StatusBadRequest, "the api-version is missing or unknown")
	case r.URL.Path == "/metadata/scheduledevents" && r.Method == http.MethodPost:
		s.approve(w, r)
	case r.Method != http.MethodGet:
		azureRefuse(w, http.StatusMethodNotAllowed, "the method is not allowed")
	case r.URL.Path == "/metadata/scheduledevents":
		s.listEvents(w, r)
	case r.URL.Path == "/metadata/loadbalancer":
		s.listPublic(w)
	case r.URL.Path == "/metadata/instance":
		s.describe(w, query.Get("extended") == "true")
	case query.Get("format") != "text":
		azureRefuse(w, http.StatusBadRequest, "a leaf needs format=text")
	default:
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprintf(w, "%s", base64.StdEncoding.EncodeToString(s.vm.UserData))
	}
}

func azureRefuse(w http.ResponseWriter, code int, why string) {
	w.WriteHeader(code)
	fmt.Fprintf(w, `{"error": %q}`, why)
}

// admit allows five requests a second.
func (s *AzureStandIn) admit() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recent = slices.DeleteFunc(s.recent, func(at time.Time) bool { return time.Since(at) >= time.Second })
	if len(s.recent) == 5 {
		return false
	}
	s.recent = append(s.recent, time.Now())
	return true
}

func (s *AzureStandIn) describe(w io.Writer, extended bool) {
	var public, ipv6, more string
	if s.BasicSKU && s.vm.External.IsValid() {
		public = s.vm.External.String()
	}
	if s.IPv6.IsValid() {
		ipv6 = fmt.Sprintf(`{"privateIpAddress": %q}`, s.IPv6)
	}
	if extended {
		more = fmt.Sprintf(`, "extended": {"compute": {"hasCustomData": %t}}`, s.CustomData)
	}
	id := "/subscriptions/" + azureSubscription + "/resourceGroups/Keelson-RG/providers/Microsoft.Compute/" + s.Resource
	fmt.Fprintf(w, `{"compute": {
		"azEnvironment": "AzurePublicCloud", "customData": "", "location": "WestEurope", "name": %q,
		"osProfile": {"adminUsername": "azureuser", "computerName": %q}, "osType": "Linux",
		"platformFaultDomain": "1", "platformUpdateDomain": "4", "priority": %q,
		"resourceGroupName": "Keelson-RG", "resourceId": %q, "subscriptionId": %q, "tagsList": [], "userData": %q,
		"virtualMachineScaleSet": {"id": ""}, "vmId": %q, "vmScaleSetName": %q, "vmSize": "Standard_D2s_v5", "zone": %q
	}, `, s.Name, s.ComputerName, s.Priority, id, azureSubscription, base64.StdEncoding.EncodeToString(s.vm.UserData),
		s.SMBIOS.UUID, s.ScaleSet, s.Zone)
	own := s.vm.Address
	fmt.Fprintf(w, `"network": {"interface": [{
		"ipv4": {
			"ipAddress": [{"privateIpAddress": %q, "publicIpAddress": %q}], "subnet": [{"address": %q, "prefix": "%d"}]
		},
		"ipv6": {"ipAddress": [%s]}, "macAddress": "%X"
	}]}%s}`, own.Addr(), public, own.Masked().Addr(), own.Bits(), ipv6, []byte(s.vm.MAC), more)
}

func (s *AzureStandIn) listPublic(w http.ResponseWriter) {
	if s.BasicSKU || !s.vm.External.IsValid() {
		azureRefuse(w, http.StatusNotFound, "no load balancer metadata is found")
		return
	}
	own := fmt.Sprintf(`{"frontendIpAddress": %q, "privateIpAddress": %q}`, s.vm.External, s.vm.Address.Addr())
	if s.ExternalIPv6.IsValid() {
		own += fmt.Sprintf(`, {"frontendIpAddress": "[%s]", "privateIpAddress": "[%s]"}`, s.ExternalIPv6, s.IPv6)
	}
	fmt.Fprintf(w, `{"loadbalancer": {"publicIpAddresses": [%s], "inboundRules": [],
		"outboundRules": [{"frontendIpAddress": "198.51.100.200", "privateIpAddress": %q}]}}`, own, s.vm.Address.Addr())
}

func (s *AzureStandIn) listEvents(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	if s.eventsFrom.IsZero() {
		s.eventsFrom = time.Now().Add(s.EventsDelay)
	}
	delay := time.Until(s.eventsFrom)
	s.mu.Unlock()
	select {
	case <-time.After(delay):
	case <-r.Context().Done():
		return
	}
	events := s.Events()
	list, _ := json.Marshal(events) // they hold only text
	fmt.Fprintf(w, `{"DocumentIncarnation": %d, "Events": %s}`, len(events), list)
}

func (s *AzureStandIn) approve(w http.ResponseWriter, r *http.Request) {
	var approval map[string][]map[string]string
	if err := json.NewDecoder(r.Body).Decode(&approval); err != nil || len(approval["StartRequests"]) == 0 {
		azureRefuse(w, http.StatusBadRequest, "the payload is malformed")
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, start := range approval["StartRequests"] {
		i := slices.IndexFunc(s.events, func(e AzureEvent) bool { return e.ID == start["EventId"] })
		if i < 0 {
			azureRefuse(w, http.StatusBadRequest, "there is no such event")
			return
		}
		s.events[i].Status, s.events[i].NotBefore = "Started", ""
	}
}

func (s *AzureStandIn) serveWire(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	call := r.Method + " " + strings.TrimSuffix(r.URL.Path, "/") + " " + r.URL.Query().Get("comp")
	switch {
	case r.Header.Get("x-ms-version") != "2012-11-30":
		http.Error(w, "x-ms-version is missing or unknown", http.StatusBadRequest)
	case call == "GET /machine goalstate":
		w.Header().Set("Content-Type", "text/xml; charset=utf-8")
		fmt.Fprintf(w, `<?xml version="1.0" encoding="utf-8"?>
<GoalState xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="goalstate10.xsd">
  <Version>2012-11-30</Version>
  <Incarnation>%d</Incarnation>
  <Machine><ExpectedState>Started</ExpectedState></Machine>
  <Container>
    <ContainerId>%s</ContainerId>
    <RoleInstanceList><RoleInstance><InstanceId>%s</InstanceId><State>Started</State></RoleInstance></RoleInstanceList>
  </Container>
</GoalState>`, s.incarnation, azureContainer, azureRole)
	case call == "POST /machine health":
		w.WriteHeader(s.takeReport(r))
	default:
		http.NotFound(w, r)
	}
}

// takeReport returns the status of the answer.
func (s *AzureStandIn) takeReport(r *http.Request) int {
	var report struct {
		XMLName              xml.Name `xml:"Health"`
		GoalStateIncarnation int
		Container            struct {
			ID    string `xml:"ContainerId"`
			Roles []struct {
				ID     string `xml:"InstanceId"`
				Health struct{ State string }
			} `xml:"RoleInstanceList>Role"`
		}
	}
	err := xml.NewDecoder(r.Body).Decode(&report)
	roles := report.Container.Roles
	switch {
	case r.ContentLength < 0:
		return http.StatusLengthRequired
	case err != nil || !strings.HasPrefix(r.Header.Get("Content-Type"), "text/xml"):
		return http.StatusBadRequest
	case len(roles) != 1 || roles[0].ID != azureRole:
		return http.StatusBadRequest
	case report.GoalStateIncarnation != s.incarnation || report.Container.ID != azureContainer:
		return http.StatusGone
	}
	if roles[0].Health.State == "Ready" {
		s.reports++
	}
	return http.StatusOK
}
