package configrollout

import (
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// checkCloudSettings refuses to give a node settings that the first release would drop on their way, be that the node's
// own or a controller's.
func checkCloudSettings(v membership.View, from, to *config.File) error {
	for _, m := range v.Where((*membership.Member).Accepted) {
		field := cloudSetting(to, m)
		if field == "" || cloudSetting(from, m) != "" {
			continue
		}
		if old := firstReleaseOnTheWay(v, m); old != nil {
			return membership.Refuse(membership.Denied, "the settings of %s have %s, and %s runs a release "+
				`that would ignore it; finish "keelson upgrade" first`, m.Name, field, old.Name)
		}
	}
	return nil
}

// cloudSetting names one that a member has, or returns "".
func cloudSetting(f *config.File, m *membership.Member) string {
	switch {
	case f.Node(m.Name).ExternalAddresses != nil:
		return "externalAddresses"
	case len(f.Settings(m.Name, m.Group).Firewall.MetadataNamespaces) > 0:
		return "firewall.metadataNamespaces"
	}
	return ""
}
