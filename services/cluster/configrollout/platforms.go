package configrollout

import (
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// checkPlatforms refuses a change that brings in a setting which cannot work where some member runs.
func checkPlatforms(v membership.View, from, to *config.File) error {
	for _, m := range v.Where(func(m *membership.Member) bool { return !m.Leaving }) {
		platform, isController := v.SiteOf(m.Name).Platform, m.Has(config.Controller)
		err := to.Cluster.Kubernetes.CheckPlatformChange(&from.Cluster.Kubernetes, platform, isController)
		if err != nil {
			return membership.RefuseAs(membership.Denied, reason.NoSharedLAN, "%s: %v", m.Name, err)
		}
	}
	return nil
}

// checkEndpoint refuses a new endpoint while a controller runs the first release. That one would leave it out of its
// certificate, and out of the settings that it hands to others.
func checkEndpoint(v membership.View, from, to *config.File) error {
	if to.Cluster.Endpoint == "" || to.Cluster.Endpoint == from.Cluster.Endpoint {
		return nil
	}
	for _, m := range v.Where((*membership.Member).Accepted) {
		if m.Has(config.Controller) && v.RunsFirstRelease(m.Name) {
			return membership.Refuse(membership.Denied,
				`%s runs a release that knows no endpoint; finish "keelson upgrade" first`, m.Name)
		}
	}
	return nil
}
