package platform

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
)

// OpenStack has the same files on a config drive and at its metadata service. The drive comes first, since a network
// may have neither DHCP nor that service.
type OpenStack struct{}

// Platform implements [Provider].
func (OpenStack) Platform() config.Platform { return config.OpenStack }

// Duties implements [Provider].
func (OpenStack) Duties() []Duty { return nil }

// Detect knows a machine of Ironic's, whose SMBIOS is its maker's, by its drive.
func (OpenStack) Detect(ctx context.Context, m Machine) bool {
	if isNova(m.SMBIOS) {
		return true
	}
	_, err := fromVolume(ctx, m, configDriveLabel, readNovaMeta)
	return err == nil
}

// isNova also knows the clouds that give the product a name of their own, by the tags that cloud-init goes by.
func isNova(s SMBIOS) bool {
	products := []string{"OpenStack Nova", "OpenStack Compute"}
	tags := append([]string{"OpenTelekomCloud", "SAP CCloud VM", "HUAWEICLOUD", "Samsung Cloud Platform"}, products...)
	return slices.Contains(products, s.Product) || slices.Contains(tags, s.AssetTag)
}

// Describe leaves out the region, which only the cloud's API knows.
func (OpenStack) Describe(ctx context.Context, m Machine) (Instance, error) {
	instance, err := fromVolume(ctx, m, configDriveLabel, func(files cloudFiles) (Instance, error) {
		return openStackDescribe(files, ec2OnDrive)
	})
	if !errors.Is(err, fs.ErrNotExist) {
		return instance, err
	}
	if !isNova(m.SMBIOS) {
		return Instance{}, fmt.Errorf("look for the config drive: %w", err)
	}
	return openStackDescribe(openStackService(ctx, m), ec2AtService)
}

// UserData implements [Provider].
func (OpenStack) UserData(ctx context.Context, m Machine) ([]byte, error) {
	read := func(files cloudFiles) ([]byte, error) {
		if _, err := readNovaMeta(files); err != nil {
			return nil, err
		}
		return files.optional(openStackUserData)
	}
	data, err := fromVolume(ctx, m, configDriveLabel, read)
	if errors.Is(err, fs.ErrNotExist) && isNova(m.SMBIOS) {
		// Neutron answers 404 to everything until it knows the machine's port.
		if data, err = read(openStackService(ctx, m)); errors.Is(err, fs.ErrNotExist) {
			return nil, errors.New("the metadata service does not know this machine yet")
		}
	}
	if err == nil && len(data) == 0 {
		return nil, fs.ErrNotExist
	}
	return data, err
}

func openStackService(ctx context.Context, m Machine) cloudFiles {
	return func(name string) ([]byte, error) {
		data, _, err := m.ask(ctx, request{url: metadataURL + "/" + name})
		return data, err
	}
}

func openStackDescribe(files cloudFiles, readEC2 func(cloudFiles) (novaEC2, error)) (Instance, error) {
	meta, err := readNovaMeta(files)
	if err != nil {
		return Instance{}, err
	}
	ec2, err := readEC2(files)
	if err != nil {
		return Instance{}, err
	}
	instance := Instance{
		Platform:   config.OpenStack,
		Name:       cmp.Or(meta.Name, meta.Hostname),
		ProviderID: "openstack:///" + meta.UUID,
		Zone:       openStackZone(meta.Zone),
	}
	// For a flavour whose name cannot be a label, the cloud controller takes its ID, which the machine is not told.
	if openStackZone(ec2.Type) == ec2.Type {
		instance.Type = ec2.Type
	}
	if address, err := netip.ParseAddr(strings.TrimSpace(ec2.Public)); err == nil {
		instance.External = []netip.Addr{address}
	}
	err = meta.readNetwork(files, &instance)
	return instance, err
}

// openStackZone makes a label's value of a name, as the cloud controller does.
func openStackZone(name string) string {
	value := strings.Trim(regexp.MustCompile(`[^\w.-]+`).ReplaceAllString(name, "-"), "-_.")
	return value[:min(len(value), 63)]
}

// novaEC2 is what Nova says only in EC2's format, which a cloud may have turned off.
type novaEC2 struct {
	Type   string `json:"instance-type"`
	Public string `json:"public-ipv4"`
}

func ec2OnDrive(files cloudFiles) (ec2 novaEC2, err error) {
	const name = "ec2/latest/meta-data.json"
	data, err := files.optional(name)
	if err != nil || len(data) == 0 {
		return ec2, err
	}
	if err := json.Unmarshal(data, &ec2); err != nil {
		return ec2, fmt.Errorf("read %s: %w", name, err)
	}
	return ec2, nil
}

func ec2AtService(files cloudFiles) (novaEC2, error) {
	flavour, err := files.optional("latest/meta-data/instance-type")
	if err != nil {
		return novaEC2{}, err
	}
	public, err := files.optional("latest/meta-data/public-ipv4")
	return novaEC2{Type: strings.TrimSpace(string(flavour)), Public: string(public)}, err
}
