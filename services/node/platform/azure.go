package platform

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
)

// HyperVClock stands, among time servers, for the clock of the machine's host. It is not a valid host name.
const HyperVClock = "ptp_hyperv"

// Azure is Microsoft's cloud. Its metadata service is called IMDS.
type Azure struct{}

// Platform is for [Provider].
func (Azure) Platform() config.Platform { return config.Azure }

// Detect goes by the asset tag, since the vendor and the product are those of any Hyper-V.
func (Azure) Detect(_ context.Context, m Machine) bool {
	return m.SMBIOS.AssetTag == "7783-7084-3265-9085-8269-3286-77"
}

// Duties is for [Provider].
func (Azure) Duties() []Duty {
	return []Duty{{Name: "report ready", Run: azureReportReady}, {Name: "watch for eviction", Run: azureWatchEvents}}
}

// An azureVM is what IMDS says of the machine.
type azureVM struct {
	Compute azureCompute
	Network struct{ Interface []azureNIC }
	// Extended is not documented. cloud-init reads it.
	Extended struct {
		Compute struct{ HasCustomData json.RawMessage }
	}
}

type azureCompute struct {
	Name, ResourceID, VMSize, Priority  string
	Location, Zone, PlatformFaultDomain string
	OSProfile                           struct{ ComputerName string }
	UserData                            string

	VMScaleSetName string
	// VirtualMachineScaleSet is set only with flexible orchestration.
	VirtualMachineScaleSet struct{ ID string }
}

type azureNIC struct {
	MACAddress string
	// The first address of each family is the primary one.
	IPv4, IPv6 struct{ IPAddress []azureAddress }
}

type azureAddress struct{ PrivateIPAddress, PublicIPAddress string }

// azureRequest takes a path with its query.
func azureRequest(path string) request {
	return request{url: metadataURL + "/metadata/" + path, header: map[string]string{"Metadata": "true"}}
}

func azureReadVM(ctx context.Context, m Machine) (azureVM, error) {
	body, _, err := m.ask(ctx, azureRequest("instance?api-version=2021-08-01&extended=true"))
	if errors.Is(err, fs.ErrNotExist) { // this must not pass for a machine that has no user data
		return azureVM{}, errors.New("the metadata service does not know this machine yet")
	}
	if err != nil {
		return azureVM{}, err
	}
	var vm azureVM
	if err := json.Unmarshal(body, &vm); err != nil {
		return azureVM{}, fmt.Errorf("read the metadata: %w", err)
	}
	if vm.Compute.Name == "" || vm.Compute.ResourceID == "" {
		return azureVM{}, errors.New("the metadata lacks the machine's name or its resource ID")
	}
	return vm, nil
}

// Describe gives the values that kubernetes-sigs/cloud-provider-azure does.
func (Azure) Describe(ctx context.Context, m Machine) (Instance, error) {
	vm, err := azureReadVM(ctx, m)
	if err != nil {
		return Instance{}, err
	}
	c, nics := vm.Compute, vm.Network.Interface
	if len(nics) == 0 {
		return Instance{}, errors.New("the metadata lists no NIC yet")
	}
	// IMDS keeps to no order, and another order must not look like a change.
	slices.SortFunc(nics, func(a, b azureNIC) int { return cmp.Compare(a.MACAddress, b.MACAddress) })
	instance := Instance{
		Platform:    config.Azure,
		Name:        c.nodeName(),
		ProviderID:  c.providerID(),
		Region:      strings.ToLower(c.Location),
		Zone:        c.PlatformFaultDomain,
		Type:        c.VMSize,
		TimeServers: []string{HyperVClock, "time.windows.com"},
	}
	if c.Zone != "" {
		instance.Zone = instance.Region + "-" + c.Zone
	}
	if instance.Network, err = azureIPv6(nics); err != nil {
		return Instance{}, err
	}
	instance.External, instance.ExternalErr = azureExternal(ctx, m, nics)
	return instance, nil
}

func (c azureCompute) isInScaleSet() bool {
	return c.VMScaleSetName != "" || c.VirtualMachineScaleSet.ID != ""
}

// nodeName is the name by which the cloud controller looks for a machine. In a scale set that is its host name, such
// as workers00000a for the machine workers_10.
func (c azureCompute) nodeName() string {
	if c.isInScaleSet() {
		return strings.ToLower(cmp.Or(c.OSProfile.ComputerName, c.Name))
	}
	return strings.ToLower(c.Name)
}

// providerID has the subscription and the resource group in lower case, since Azure's APIs disagree on their case.
func (c azureCompute) providerID() string {
	const provider = "/providers/"
	scope, resource, _ := strings.Cut(c.ResourceID, provider)
	scope = strings.Replace(strings.ToLower(scope), "/resourcegroups/", "/resourceGroups/", 1)
	return "azure://" + scope + provider + resource
}

// azureIPv6 stands in for DHCPv6, by which Azure gives each NIC its address. Routes come in advertisements.
func azureIPv6(nics []azureNIC) (config.Network, error) {
	var network config.Network
	for _, nic := range nics {
		if len(nic.IPv6.IPAddress) == 0 || nic.IPv6.IPAddress[0].PrivateIPAddress == "" {
			continue
		}
		address, err := netip.ParseAddr(nic.IPv6.IPAddress[0].PrivateIPAddress)
		if err != nil || !address.Is6() || !address.IsGlobalUnicast() {
			return config.Network{}, fmt.Errorf("the metadata gives the NIC %.40q a bad IPv6 address", nic.MACAddress)
		}
		mac, err := net.ParseMAC(nic.MACAddress)
		if err != nil {
			return config.Network{}, fmt.Errorf("read the metadata: %w", err)
		}
		network.Interfaces = append(network.Interfaces, config.Interface{
			Match:      config.Card{MAC: mac.String()},
			Addressing: config.Addressing{Addresses: []string{netip.PrefixFrom(address, 128).String()}},
		})
	}
	return network, nil
}

// azureExternal returns the public addresses that lead to the NICs' primary ones. The node holds no others. With an
// error, they are those that it could learn.
func azureExternal(ctx context.Context, m Machine, nics []azureNIC) ([]netip.Addr, error) {
	standard, err := azureStandardAddresses(ctx, m)
	var external []netip.Addr
	for _, nic := range nics {
		for _, family := range [][]azureAddress{nic.IPv4.IPAddress, nic.IPv6.IPAddress} {
			if len(family) == 0 {
				continue
			}
			text := cmp.Or(family[0].PublicIPAddress, standard[family[0].PrivateIPAddress])
			if public, err := netip.ParseAddr(text); err == nil {
				external = append(external, public)
			}
		}
	}
	if len(external) > 0 && errors.Is(err, fs.ErrNotExist) {
		return external, nil
	}
	return external, err
}

// azureStandardAddresses returns the machine's own public addresses of the Standard SKU, by their private ones. IMDS
// lists those under "loadbalancer" even where there is none.
func azureStandardAddresses(ctx context.Context, m Machine) (map[string]string, error) {
	body, _, err := m.ask(ctx, azureRequest("loadbalancer?api-version=2020-10-01"))
	if err != nil {
		return nil, err
	}
	var answer struct {
		LoadBalancer struct {
			PublicIPAddresses []struct{ FrontendIPAddress, PrivateIPAddress string }
		}
	}
	if err := json.Unmarshal(body, &answer); err != nil {
		return nil, fmt.Errorf("read the public addresses: %w", err)
	}
	public := map[string]string{}
	for _, pair := range answer.LoadBalancer.PublicIPAddresses {
		public[strings.Trim(pair.PrivateIPAddress, "[]")] = strings.Trim(pair.FrontendIPAddress, "[]") // as IPv6 has
	}
	return public, nil
}

// UserData cannot read custom data, which Azure gives only on a UDF disc.
func (Azure) UserData(ctx context.Context, m Machine) ([]byte, error) {
	vm, err := azureReadVM(ctx, m)
	if err != nil {
		return nil, err
	}
	if vm.Compute.UserData == "" {
		if strings.Trim(string(vm.Extended.Compute.HasCustomData), `"`) == "true" {
			return nil, reason.NoSeed.New("this machine has custom data, which Keelson cannot read; " +
				`give it the seed as user data, with "az vm update --user-data"`)
		}
		return nil, fs.ErrNotExist
	}
	data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(vm.Compute.UserData), ""))
	if err != nil {
		return nil, fmt.Errorf("decode the user data: %w", err)
	}
	return data, nil
}
