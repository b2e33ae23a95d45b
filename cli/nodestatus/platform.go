package nodestatus

import (
	"cmp"
	"slices"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/ui"
)

// A Platform is the cloud or hypervisor that a node runs on, and what that says of it.
type Platform struct {
	Name              string   `json:"name"`
	MachineName       string   `json:"machineName"`
	ProviderID        string   `json:"providerID"`
	Region            string   `json:"region"`
	Zone              string   `json:"zone"`
	InstanceType      string   `json:"instanceType"`
	ExternalAddresses []string `json:"externalAddresses"`
}

func platformOf(p *nodev1.Platform) *Platform {
	if p == nil {
		return nil
	}
	return &Platform{
		Name:              p.GetName(),
		MachineName:       p.GetMachineName(),
		ProviderID:        p.GetProviderId(),
		Region:            p.GetRegion(),
		Zone:              p.GetZone(),
		InstanceType:      p.GetInstanceType(),
		ExternalAddresses: ui.OrEmpty(p.GetExternalAddresses()),
	}
}

// String is as in "on gcp, europe-west1-b, e2-medium, 203.0.113.10".
func (p Platform) String() string {
	parts := append([]string{"on " + p.Name, cmp.Or(p.Zone, p.Region), p.InstanceType}, p.ExternalAddresses...)
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}
