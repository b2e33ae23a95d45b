package config

// A Platform is what a machine runs on: a cloud, or a hypervisor that describes its machines.
type Platform string

// The platforms.
const (
	// Metal is every machine that is on none of the others.
	Metal     Platform = ""
	GCP       Platform = "gcp"
	Azure     Platform = "azure"
	AWS       Platform = "aws"
	Hetzner   Platform = "hetzner"
	OpenStack Platform = "openstack"
	// NoCloud is Proxmox, libvirt and whatever else gives a machine a volume labelled "cidata".
	NoCloud Platform = "nocloud"
)

// Platforms returns all but [Metal].
func Platforms() []Platform { return []Platform{GCP, Azure, AWS, Hetzner, OpenStack, NoCloud} }

// SharesLAN reports whether the platform's machines can be on one Ethernet, where a machine gets the packets for any
// address that it announces.
func (p Platform) SharesLAN() bool { return p != GCP && p != Azure && p != AWS && p != Hetzner }
