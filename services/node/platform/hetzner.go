package platform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/cloudinit"
)

// Hetzner is Hetzner's cloud.
type Hetzner struct{}

// Platform is for [Provider].
func (Hetzner) Platform() config.Platform { return config.Hetzner }

// Detect needs the product too: dedicated servers can have the same vendor, and they have no metadata service.
func (Hetzner) Detect(_ context.Context, m Machine) bool {
	return m.SMBIOS.Vendor == "Hetzner" && m.SMBIOS.Product == "vServer"
}

// Duties is for [Provider].
func (Hetzner) Duties() []Duty { return nil }

// A hetznerServer is what the metadata service says of the machine. That does not include its type.
type hetznerServer struct {
	ID       uint64 `yaml:"instance-id"`
	Hostname string `yaml:"hostname"`
	// Datacenter is such as fsn1-dc14. The field "region" is a wider zone, which no label has.
	Datacenter    string    `yaml:"availability-zone"`
	PublicIPv4    string    `yaml:"public-ipv4"`
	NetworkConfig yaml.Node `yaml:"network-config"`
}

// A hetznerPrivateNIC leads to a private network, and gets its address by DHCP.
type hetznerPrivateNIC struct {
	Number  int    `yaml:"interface_num"`
	MAC     string `yaml:"mac_address"`
	Gateway string `yaml:"gateway"`
}

// hetznerAsk also tries the public NIC's IPv6 link, since a private network's DHCP can offer a route to the service
// that leads nowhere.
func hetznerAsk(ctx context.Context, m Machine, path string) ([]byte, error) {
	body, _, err := m.ask(ctx, request{url: metadataURL + "/hetzner/v1/" + path})
	if _, hasAnswered := errors.AsType[StatusError](err); err == nil || hasAnswered {
		return body, err
	}
	body, _, linkErr := m.ask(ctx, request{url: "http://[fe80::a9fe:a9fe%25eth0]/hetzner/v1/" + path})
	if linkErr != nil {
		return nil, err
	}
	return body, nil
}

func hetznerRead[T hetznerServer | []hetznerPrivateNIC](ctx context.Context, m Machine, path string) (T, error) {
	var document T
	body, err := hetznerAsk(ctx, m, path)
	if err != nil {
		return document, err
	}
	if err := yaml.Unmarshal(body, &document); err != nil {
		return document, fmt.Errorf("read %s: %s", path, strings.Join(strings.Fields(err.Error()), " "))
	}
	return document, nil
}

// Describe gives the values that hetznercloud/hcloud-cloud-controller-manager does.
func (Hetzner) Describe(ctx context.Context, m Machine) (Instance, error) {
	server, err := hetznerRead[hetznerServer](ctx, m, "metadata")
	if err != nil {
		return Instance{}, err
	}
	if server.ID == 0 || server.Hostname == "" {
		return Instance{}, errors.New("the metadata lacks the server's ID or its name")
	}
	private, err := hetznerRead[[]hetznerPrivateNIC](ctx, m, "metadata/private-networks")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Instance{}, err
	}
	location, _, _ := strings.Cut(server.Datacenter, "-")
	instance := Instance{
		Platform:    config.Hetzner,
		Name:        server.Hostname,
		ProviderID:  fmt.Sprint("hcloud://", server.ID),
		Region:      location,
		Zone:        hetznerZone(location),
		TimeServers: []string{"ntp1.hetzner.de", "ntp2.hetzner.com", "ntp3.hetzner.net"},
	}
	if instance.Network, instance.Ignored, err = server.publicNetwork(); err != nil {
		instance.NetworkUnreadable = true // DHCP still gives a new server all but IPv6
		instance.Ignored = []string{fmt.Sprint("the network-config, which cannot be used: ", err)}
	}
	public, _ := netip.ParseAddr(server.PublicIPv4) // invalid if it has none
	if public.IsValid() {
		instance.External = []netip.Addr{public}
		instance.Network.Nameservers = nil // DHCP names them too, and these would take the place of every NIC's
	}
	for _, address := range instance.Network.Addresses() {
		if address.Is6() {
			instance.External = append(instance.External, address)
		}
	}
	if len(private) == 0 {
		return instance, nil
	}
	server.pinMetadata(&instance.Network)
	if !public.IsValid() {
		if err := hetznerLeaveBy(&instance.Network, private); err != nil {
			return Instance{}, err
		}
	}
	return instance, nil
}

// hetznerZone returns the cloud controller's fixed name for a location. It no longer goes by the datacenter.
func hetznerZone(location string) string {
	return location + map[string]string{
		"ash": "-dc1", "fsn1": "-dc14", "hel1": "-dc2", "hil": "-dc1", "nbg1": "-dc3", "sin": "-dc1",
	}[location]
}

// publicNetwork returns the settings of the public NIC, if there is one. Its IPv6 address comes only from these.
func (s hetznerServer) publicNetwork() (config.Network, []string, error) {
	if len(s.NetworkConfig.Content) == 0 {
		return config.Network{}, nil, nil
	}
	text, err := yaml.Marshal(&s.NetworkConfig)
	if err != nil {
		return config.Network{}, nil, err
	}
	return cloudinit.Parse(text)
}

// pinMetadata keeps the metadata service on the public NIC, for the CSI driver: see [hetznerAsk].
func (s hetznerServer) pinMetadata(network *config.Network) {
	var nics struct {
		Config []struct {
			MAC string `yaml:"mac_address"`
		}
	}
	if s.NetworkConfig.Decode(&nics) != nil || len(nics.Config) == 0 {
		return
	}
	mac, err := net.ParseMAC(nics.Config[0].MAC)
	if err != nil {
		return
	}
	if len(network.Interfaces) == 0 { // DHCP alone needs no settings
		network.Interfaces = []config.Interface{{Match: config.Card{MAC: mac.String()}}}
	}
	public := &network.Interfaces[0]
	public.Routes = append(public.Routes, config.Route{To: "169.254.169.254/32", Via: "172.31.1.1"})
}

// hetznerLeaveBy gives a server with no public IPv4 the default route and the name servers that DHCP does not. The
// private address then becomes the node's, in place of one in 100.64.0.0/10 that leads only to Hetzner's services.
func hetznerLeaveBy(network *config.Network, private []hetznerPrivateNIC) error {
	first := slices.MinFunc(private, func(a, b hetznerPrivateNIC) int { return cmp.Compare(a.Number, b.Number) })
	mac, err := net.ParseMAC(first.MAC)
	if err != nil {
		return fmt.Errorf("read the private networks: %w", err)
	}
	gateway, err := netip.ParseAddr(first.Gateway)
	if err != nil {
		return fmt.Errorf("read the private networks: %w", err)
	}
	network.Interfaces = append(network.Interfaces, config.Interface{
		Match:      config.Card{MAC: mac.String()},
		Addressing: config.Addressing{Gateway: gateway.String()},
	})
	if len(network.Nameservers) == 0 {
		network.Nameservers = []string{"185.12.64.1", "185.12.64.2"}
	}
	return nil
}

// UserData is for [Provider]. The service says that there is none with the status 204.
func (Hetzner) UserData(ctx context.Context, m Machine) ([]byte, error) {
	data, err := hetznerAsk(ctx, m, "userdata")
	if err == nil && len(data) == 0 {
		return nil, fs.ErrNotExist
	}
	return data, err
}
