package nodeapi

import (
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/node/platform"
)

func (s *server) describePlatform(r report) {
	instance, _ := s.api.Described.Peek(s.service)
	instance.Platform, _ = s.api.Platform.Peek(s.service)
	r.Platform = toPlatform(instance)
	r.warn(platformWarnings(instance, r.services)...)
}

// toPlatform returns nil for bare metal.
func toPlatform(i platform.Instance) *nodev1.Platform {
	if i.Platform == config.Metal {
		return nil
	}
	return &nodev1.Platform{
		Name:              valid(string(i.Platform)),
		MachineName:       valid(i.Name),
		ProviderId:        valid(i.ProviderID),
		Region:            valid(i.Region),
		Zone:              valid(i.Zone),
		InstanceType:      valid(i.Type),
		ExternalAddresses: ranges.Strings(i.External),
	}
}

func platformWarnings(i platform.Instance, all []graph.Status) []condition {
	found := slices.Concat(
		remark(all, platform.Name, reason.MetadataUnavailable),
		remark(all, platform.DutiesName, reason.PlatformDutyFailing),
	)
	if len(i.Ignored) == 0 {
		return found
	}
	ignored := strings.Join(i.Ignored, "; ")
	return append(found, warning(reason.PlatformSettingIgnored, "ignored, of what %s says: %s", i.Platform, ignored)...)
}
