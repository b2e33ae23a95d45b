package configrollout

import (
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// checkLinks refuses to give a node network settings that would reach it through the first release, be that its own or
// a controller's.
func checkLinks(v membership.View, from, to *config.File) error {
	members := v.Where((*membership.Member).Accepted)
	for _, m := range members {
		suits := func(f *config.File) bool { return f.Settings(m.Name, m.Group).Network.SuitsFirstRelease() }
		if suits(to) || !suits(from) {
			continue
		}
		for _, old := range members {
			if v.RunsFirstRelease(old.Name) && (old.Name == m.Name || old.Has(config.Controller)) {
				return membership.Refuse(membership.Denied, "the network settings of %s have %s, and %s runs a "+
					`release that would misread them; finish "keelson upgrade" first`,
					m.Name, config.NewLinkSettings, old.Name)
			}
		}
	}
	return nil
}
