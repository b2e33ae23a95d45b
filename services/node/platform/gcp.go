package platform

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/ranges"
)

// GCP is Google Compute Engine.
type GCP struct{}

// gcpNICsKey gives a list of [gcpNIC]. The first has the default route.
const gcpNICsKey = "instance/network-interfaces/?recursive=true&alt=json"

// A gcpNIC is one of the instance's network interfaces.
type gcpNIC struct {
	MAC           string `json:"mac"`
	AccessConfigs []struct {
		// ExternalIP is invalid while none is assigned.
		ExternalIP netip.Addr `json:"externalIp"`
	} `json:"accessConfigs"`
	IPv6s       []netip.Addr `json:"ipv6s"`
	GatewayIPv6 netip.Addr   `json:"gatewayIpv6"`

	// These three have addresses or ranges.
	ForwardedIPs      []string `json:"forwardedIps"`
	ForwardedIPv6s    []string `json:"forwardedIpv6s"`
	TargetInstanceIPs []string `json:"targetInstanceIps"`
}

// Platform is for [Provider].
func (GCP) Platform() config.Platform { return config.GCP }

// Detect does not go by the vendor, which Google's laptops have too. Some instances have lacked the product's name.
func (GCP) Detect(_ context.Context, m Machine) bool {
	return m.SMBIOS.Product == "Google Compute Engine" || strings.HasPrefix(m.SMBIOS.Serial, "GoogleCloud-")
}

// Describe takes the instance's name and not its host name, which the owner may have set to anything.
func (GCP) Describe(ctx context.Context, m Machine) (Instance, error) {
	instance := Instance{Platform: config.GCP, TimeServers: []string{"169.254.169.254"}}
	var project string
	for _, field := range []struct {
		into *string
		// The form's group is the value.
		key, form string
	}{
		{&project, "project/project-id", `([\w.:-]+)`}, // an old project's begins with a domain and a colon
		{&instance.Name, "instance/name", `([\w-]+)`},
		{&instance.Zone, "instance/zone", `projects/[^/]+/zones/([\w-]+-\w+)`},
		{&instance.Type, "instance/machine-type", `projects/[^/]+/machineTypes/([\w.-]+)`},
	} {
		body, _, err := gcpAsk(ctx, m, field.key)
		if err != nil {
			return Instance{}, err
		}
		match := regexp.MustCompile(`^` + field.form + `\s*$`).FindSubmatch(body)
		if match == nil {
			return Instance{}, fmt.Errorf("the metadata's %s makes no sense: %.80q", field.key, body)
		}
		*field.into = string(match[1])
	}
	instance.Region = instance.Zone[:strings.LastIndex(instance.Zone, "-")]
	instance.ProviderID = fmt.Sprintf("gce://%s/%s/%s", project, instance.Zone, instance.Name)

	body, _, err := gcpAsk(ctx, m, gcpNICsKey)
	if err != nil {
		return Instance{}, err
	}
	nics, err := gcpParseNICs(body)
	if err != nil {
		return Instance{}, err
	}
	instance.External = gcpExternal(nics)
	instance.Network, err = gcpNetwork(nics)
	return instance, err
}

func gcpParseNICs(body []byte) (nics []gcpNIC, err error) {
	if err := json.Unmarshal(body, &nics); err != nil {
		return nil, fmt.Errorf("read the metadata's network interfaces: %w", err)
	}
	return nics, nil
}

// gcpExternal has no IPv6 addresses: the cloud controller calls them internal, even those that the Internet reaches.
func gcpExternal(nics []gcpNIC) (external []netip.Addr) {
	for _, nic := range nics {
		for _, access := range nic.AccessConfigs {
			if access.ExternalIP.IsValid() {
				external = append(external, access.ExternalIP)
			}
		}
	}
	return external
}

// gcpNetwork returns what DHCPv6 would give: of each NIC's /96, the first address alone.
func gcpNetwork(nics []gcpNIC) (network config.Network, err error) {
	for i, nic := range nics {
		if len(nic.IPv6s) == 0 || !nic.IPv6s[0].Is6() {
			continue
		}
		mac, err := net.ParseMAC(nic.MAC)
		if err != nil {
			return config.Network{}, fmt.Errorf("read the metadata's network interfaces: %w", err)
		}
		entry := config.Interface{Match: config.Card{MAC: mac.String()}}
		entry.Addresses = []string{ranges.Single(nic.IPv6s[0]).String()}
		if i == 0 && nic.GatewayIPv6.Is6() {
			entry.Gateway = nic.GatewayIPv6.String()
		}
		network.Interfaces = append(network.Interfaces, entry)
	}
	return network, nil
}

// UserData is the instance's attribute "user-data". One of the project is not taken: it would reach every machine.
func (GCP) UserData(ctx context.Context, m Machine) ([]byte, error) {
	data, _, err := gcpAsk(ctx, m, "instance/attributes/user-data")
	if len(data) == 0 {
		return nil, cmp.Or(err, fs.ErrNotExist)
	}
	return data, nil
}

// Duties has none for maintenance. A live migration needs nothing. A machine that cannot migrate is stopped by its
// power button and started again, but one that had turned itself off at the notice would stay off.
func (GCP) Duties() []Duty {
	return []Duty{
		{Name: "accept forwarded addresses", Run: gcpAcceptForwarded},
		{Name: "watch for pre-emption", Run: gcpAwaitPreemption},
		{Name: "watch for host maintenance", Run: gcpAwaitMaintenance},
	}
}

func gcpAsk(ctx context.Context, m Machine, key string) ([]byte, http.Header, error) {
	return m.ask(ctx, request{
		url:    metadataURL + "/computeMetadata/v1/" + key,
		header: map[string]string{"Metadata-Flavor": "Google"},
	})
}
