package podnet

import (
	"context"
	"errors"
	"net/netip"
	"os"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
)

// These types are the parts of CNI's configuration that Keelson sets.
type (
	cniPlugin struct {
		Type             string          `json:"type"`
		Bridge           string          `json:"bridge,omitempty"`
		IsDefaultGateway bool            `json:"isDefaultGateway,omitempty"`
		HairpinMode      bool            `json:"hairpinMode,omitempty"`
		MTU              int             `json:"mtu,omitempty"`
		IPAM             *cniIPAM        `json:"ipam,omitempty"`
		Backend          string          `json:"backend,omitempty"`
		Capabilities     map[string]bool `json:"capabilities,omitempty"`
	}
	cniIPAM struct {
		Type    string       `json:"type"`
		Ranges  [][]cniRange `json:"ranges"`
		DataDir string       `json:"dataDir"`
	}
	cniRange struct {
		Subnet netip.Prefix `json:"subnet"`
	}
)

func cniConfig(local []netip.Prefix, mtu int) []cniPlugin {
	// Allocations are ephemeral, like the sandboxes, so a power cut leaks none.
	ipam := &cniIPAM{Type: "host-local", DataDir: layout.CNIAddresses}
	for _, subnet := range local {
		ipam.Ranges = append(ipam.Ranges, []cniRange{{Subnet: subnet}})
	}
	bridge := cniPlugin{
		Type:             "bridge",
		Bridge:           layout.PodBridge,
		IsDefaultGateway: true,
		HairpinMode:      true,
		MTU:              mtu,
		IPAM:             ipam,
	}
	portMap := cniPlugin{Type: "portmap", Backend: "nftables", Capabilities: map[string]bool{"portMappings": true}}
	bandwidth := cniPlugin{Type: "bandwidth", Capabilities: map[string]bool{"bandwidth": true}}
	return []cniPlugin{bridge, portMap, bandwidth}
}

// ForgetPods drops the addresses and host ports of all pods. Call it when pods have ended without CNI being told.
func ForgetPods(ctx context.Context, reaper *process.Reaper) error {
	// Naming a table creates it, so that deleting it cannot fail.
	const hostPorts = "table ip cni_hostport\ndelete table ip cni_hostport\n" +
		"table ip6 cni_hostport\ndelete table ip6 cni_hostport\n"
	_, portsErr := reaper.Run(ctx, []byte(hostPorts), "nft", "-f", "-")
	addressesErr := os.RemoveAll(layout.CNIAddresses)
	return errors.Join(portsErr, addressesErr)
}
