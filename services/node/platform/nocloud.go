package platform

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/textfile"
	"github.com/keelson-os/keelson/network/cloudinit"
)

// NoCloud is a hypervisor that describes a machine on a volume, and has no metadata service. That is a volume labelled
// cidata, or a config drive that does not come from OpenStack, as Proxmox's of the type configdrive2.
type NoCloud struct{}

const noCloudLabel = "cidata"

// Platform implements [Provider].
func (NoCloud) Platform() config.Platform { return config.NoCloud }

// Duties implements [Provider].
func (NoCloud) Duties() []Duty { return nil }

// Detect passes over a volume with none of cloud-init's files, such as Keelson's own CD with a seed.
func (n NoCloud) Detect(ctx context.Context, m Machine) bool {
	_, err := n.Describe(ctx, m)
	return err == nil
}

// Describe goes by the volume that says the most, since a seed may come on a second one.
func (NoCloud) Describe(ctx context.Context, m Machine) (Instance, error) {
	for _, needed := range []string{"network-config", "meta-data", "user-data"} {
		instance, err := fromVolume(ctx, m, noCloudLabel, func(files cloudFiles) (Instance, error) {
			if _, err := files(needed); err != nil {
				return Instance{}, err
			}
			return noCloudDescribe(files)
		})
		if !errors.Is(err, fs.ErrNotExist) {
			return instance, err
		}
	}
	instance, err := fromVolume(ctx, m, configDriveLabel, noCloudDescribeDrive)
	if errors.Is(err, fs.ErrNotExist) {
		return Instance{}, fmt.Errorf("look for a cloud-init volume: %w", fs.ErrNotExist)
	}
	return instance, err
}

func noCloudDescribe(files cloudFiles) (Instance, error) {
	instance := Instance{Platform: config.NoCloud}
	data, err := files.optional("meta-data")
	if err != nil {
		return Instance{}, err
	}
	var meta struct {
		LocalHostname string `yaml:"local-hostname"`
		Hostname      string `yaml:"hostname"`
		Interfaces    string `yaml:"network-interfaces"`
		SeedFrom      string `yaml:"seedfrom"`
	}
	if err := cloudinit.Unmarshal(data, &meta); err != nil {
		instance.Ignored = append(instance.Ignored, "what is malformed in meta-data: "+err.Error())
	}
	if meta.SeedFrom != "" {
		instance.Ignored = append(instance.Ignored, "seedfrom in meta-data: a node reads only the volume itself")
	}
	if data, err = files.optional("user-data"); err != nil {
		return Instance{}, err
	}
	instance.Name = cmp.Or(cloudConfigName(data), meta.LocalHostname, meta.Hostname)
	if data, err = files.optional("network-config"); err != nil {
		return Instance{}, err
	}
	if len(data) > 0 { // Terraform always writes the file
		instance.takeNetwork("network-config", data, cloudinit.Parse)
	} else {
		instance.takeNetwork("network-interfaces in meta-data", []byte(meta.Interfaces), cloudinit.ParseInterfaces)
	}
	return instance, nil
}

func noCloudDescribeDrive(files cloudFiles) (Instance, error) {
	meta, err := readOpenStackMeta(files)
	if err != nil {
		return Instance{}, err
	}
	if meta.isOpenStack() {
		return Instance{}, fs.ErrNotExist
	}
	data, err := files.optional(openStackUserData)
	if err != nil {
		return Instance{}, err
	}
	instance := Instance{Platform: config.NoCloud, Name: cmp.Or(cloudConfigName(data), meta.Hostname, meta.Name)}
	err = meta.readNetwork(files, &instance)
	return instance, err
}

func isCloudConfig(userData []byte) bool {
	text, _ := textfile.Decode(userData) // what cannot be decoded is none
	return bytes.HasPrefix(bytes.TrimSpace(text), []byte("#cloud-config"))
}

// cloudConfigName returns the name in a cloud-config, which is the only place where Proxmox puts it.
func cloudConfigName(userData []byte) string {
	var names struct {
		Hostname string `yaml:"hostname"`
		FQDN     string `yaml:"fqdn"`
	}
	// An error is not shown: it could quote a password.
	if !isCloudConfig(userData) || cloudinit.Unmarshal(userData, &names) != nil {
		return ""
	}
	return cmp.Or(names.Hostname, names.FQDN)
}

// UserData returns a hypervisor's cloud-config only if no volume has anything else. A seed may be the vendor data, with
// which Proxmox still writes its own cloud-config, and so the machine's name.
func (NoCloud) UserData(ctx context.Context, m Machine) ([]byte, error) {
	var cloudConfig []byte
	for _, at := range [][2]string{
		{noCloudLabel, "user-data"}, {configDriveLabel, openStackUserData}, {noCloudLabel, "vendor-data"},
	} {
		data, err := fromVolume(ctx, m, at[0], func(files cloudFiles) ([]byte, error) {
			data, err := files.userData(at[1])
			if isCloudConfig(data) {
				cloudConfig = data
				return nil, fs.ErrNotExist
			}
			return data, err
		})
		if !errors.Is(err, fs.ErrNotExist) {
			return data, err
		}
	}
	if cloudConfig == nil {
		return nil, fs.ErrNotExist
	}
	return cloudConfig, nil
}
