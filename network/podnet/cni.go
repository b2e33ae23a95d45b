package podnet

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
)

type (
	cniList struct {
		CNIVersion string      `json:"cniVersion"`
		Name       string      `json:"name"`
		Plugins    []cniPlugin `json:"plugins"`
	}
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

func writeCNIConfig(local []netip.Prefix, mtu int) error {
	// Allocations are ephemeral, like the sandboxes, so a power cut leaks none.
	ipam := &cniIPAM{Type: "host-local", DataDir: layout.CNIAddresses}
	for _, p := range local {
		ipam.Ranges = append(ipam.Ranges, []cniRange{{p}})
	}
	data, err := json.Marshal(cniList{"1.0.0", "keelson", []cniPlugin{
		{Type: "bridge", Bridge: layout.PodBridge, IsDefaultGateway: true, HairpinMode: true, MTU: mtu, IPAM: ipam},
		{Type: "portmap", Backend: "nftables", Capabilities: map[string]bool{"portMappings": true}},
	}})
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(filepath.Join(layout.CNIConfig, "10-keelson.conflist"), data, 0o644)
}

// ForgetPods drops the addresses and host ports of all pods, for when they have ended with no word to CNI.
func ForgetPods(ctx context.Context, reaper *process.Reaper) error {
	const hostPorts = "table ip cni_hostport\ndelete table ip cni_hostport\ntable ip6 cni_hostport\ndelete table ip6 cni_hostport\n"
	_, portsErr := reaper.Run(ctx, []byte(hostPorts), "nft", "-f", "-")
	addressesErr := os.RemoveAll(layout.CNIAddresses)
	return errors.Join(portsErr, addressesErr)
}
