// Package platform finds out which cloud a machine is in, and what that cloud says of the machine.
//
// Each platform is one file with one [Provider].
package platform

import (
	"context"
	"io/fs"
	"net/http"
	"net/netip"
	"time"

	"github.com/keelson-os/keelson/api/config"
)

// A Provider is one platform. Its methods try once: the caller retries them.
type Provider interface {
	Platform() config.Platform
	// Detect reports whether the machine is on this platform. It sends no packet.
	Detect(ctx context.Context, m Machine) bool
	// Describe returns what the platform says of the machine.
	Describe(ctx context.Context, m Machine) (Instance, error)
	// UserData returns what the machine's owner gave the platform for it, or [fs.ErrNotExist] if that is nothing.
	UserData(ctx context.Context, m Machine) ([]byte, error)
	// Duties returns what the platform expects of a running machine.
	Duties() []Duty
}

// An Instance is what a platform says of a machine. What it does not say is empty.
type Instance struct {
	Platform config.Platform `json:"platform,omitempty"`
	// Name is the one that the platform's cloud controller expects of the Node. It may not be a valid name.
	Name       string `json:"name,omitempty"`
	ProviderID string `json:"providerID,omitempty"`
	// Region, Zone and Type are the values that the cloud controller gives to the Node's labels.
	Region string `json:"region,omitempty"`
	Zone   string `json:"zone,omitempty"`
	Type   string `json:"type,omitempty"`
	// External are the addresses at which the Internet reaches the machine, which need not hold them.
	External []netip.Addr `json:"external,omitempty"`
	// ExternalErr says why External may lack some. After [fs.ErrNotExist] the platform may only not list them yet.
	// After any other, the last ones stay.
	ExternalErr error `json:"-"`
	// Network has the settings that DHCP and routers' advertisements do not supply.
	Network config.Network `json:"network,omitzero"`
	// NetworkUnreadable says that the platform has settings which could not be read, so that the last ones stay.
	NetworkUnreadable bool `json:"-"`
	// TimeServers are the platform's own, where its DHCP names none.
	TimeServers []string `json:"timeServers,omitempty"`
	// Ignored has a line for each thing that the platform asks for and the node cannot do.
	Ignored []string `json:"ignored,omitempty"`
}

// SMBIOS is what the firmware says of the machine. The comments name the files in /sys/class/dmi/id.
type SMBIOS struct {
	Vendor      string // sys_vendor
	Product     string // product_name
	Serial      string // product_serial
	UUID        string // product_uuid
	AssetTag    string // chassis_asset_tag
	BIOSVendor  string // bios_vendor
	BIOSVersion string // bios_version
}

// A Machine is all that a [Provider] can look at.
type Machine struct {
	SMBIOS SMBIOS
	// HTTP uses no proxy and follows no redirect. It sets no time limit, so that a request can wait for a change.
	HTTP *http.Client
	// Volume calls read with the files of each of the machine's own volumes that has the label, in either case, until
	// read returns nil. It returns the last error, or [fs.ErrNotExist] if there is no such volume.
	Volume func(ctx context.Context, label string, read func(fs.FS) error) error
}

// A Duty is something that a platform expects of a running machine.
type Duty struct {
	// Name says what it does, as in "report ready".
	Name string
	// Run returns nil when the duty is done for this boot. After an error it is run again.
	Run func(ctx context.Context, m Machine, node Node) error
}

// Node is what a [Duty] can ask of the node.
type Node struct {
	// Stop shuts the node down in order, before the platform cuts its power.
	Stop func(Notice)
	// Limit says how long the platform would wait for a shutdown that it may soon ask for. Zero lifts the limit.
	Limit func(time.Duration)
	// Accept has the node take packets for these ranges as its own, in place of those of the last call.
	Accept func([]netip.Prefix) error
}
