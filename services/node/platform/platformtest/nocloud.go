package platformtest

import (
	"crypto/sha1"
	"fmt"
	"net"
	"testing/fstest"

	"github.com/keelson-os/keelson/services/node/platform"
)

// A NoCloudStandIn is a machine of Proxmox's with a cloud-init drive. It has no servers.
type NoCloudStandIn struct{ StandIn }

// NoCloud gives the VM its address as a static one, and its gateway as its name server. With user data, its name is in
// a meta-data of its owner's, as Proxmox's own has none.
func NoCloud(vm VM) *NoCloudStandIn {
	network := fmt.Sprintf(`version: 1
config:
    - type: physical
      name: eth0
      mac_address: '%s'
      subnets:
      - type: static
        address: '%s'
        netmask: '%s'
        gateway: '%s'
    - type: nameserver
      address:
      - '%[4]s'
      search:
      - 'example.com'
`, vm.MAC, vm.Address.Addr(), dottedMask(vm), vm.Gateway)
	user := proxmoxUserData(vm)
	meta := fmt.Sprintf("instance-id: %x\n", sha1.Sum([]byte(user+network)))
	if vm.UserData != nil {
		meta += "local-hostname: " + vm.Name + "\n"
	}
	return proxmox("cidata", map[string]string{
		"user-data":      user,
		"meta-data":      meta,
		"network-config": network,
		"vendor-data":    "",
	})
}

// ProxmoxConfigDrive is [NoCloud] with a drive of the type configdrive2. With user data, it has no name.
func ProxmoxConfigDrive(vm VM) *NoCloudStandIn {
	network := fmt.Sprintf(`auto lo
iface lo inet loopback

        dns_nameservers %[3]s
        dns_search example.com
auto eth0
iface eth0 inet static
        address %[1]s
        netmask %[2]s
        gateway %[3]s
`, vm.Address.Addr(), dottedMask(vm), vm.Gateway)
	user := proxmoxUserData(vm)
	const meta = `{"uuid": "%x", "network_config": {"content_path": "/content/0000"}}`
	return proxmox("config-2", map[string]string{
		"openstack/latest/user_data":        user,
		"openstack/latest/meta_data.json":   fmt.Sprintf(meta, sha1.Sum([]byte(user+network))),
		"openstack/latest/vendor_data.json": "",
		"openstack/content/0000":            network,
	})
}

func proxmoxUserData(vm VM) string {
	if vm.UserData != nil {
		return string(vm.UserData)
	}
	const generated = "#cloud-config\nhostname: %s\nmanage_etc_hosts: true\nfqdn: %[1]s.example.com\n" +
		"chpasswd:\n  expire: False\nusers:\n  - default\npackage_upgrade: true\n"
	return fmt.Sprintf(generated, vm.Name)
}

func proxmox(label string, files map[string]string) *NoCloudStandIn {
	return &NoCloudStandIn{StandIn{
		SMBIOS: platform.SMBIOS{Vendor: "QEMU", Product: "Standard PC (Q35 + ICH9, 2009)"},
		Label:  label,
		Files:  Volume(files),
	}}
}

// Volume returns the files of a volume.
func Volume(files map[string]string) fstest.MapFS {
	volume := fstest.MapFS{}
	for name, text := range files {
		volume[name] = &fstest.MapFile{Data: []byte(text), Mode: 0o444}
	}
	return volume
}

func dottedMask(vm VM) string { return net.IP(net.CIDRMask(vm.Address.Bits(), 32)).String() }
