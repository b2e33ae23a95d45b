package configrollout

import (
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// checkLinks refuses to give a node network settings that would reach it through the first release, be that its own or
// a controller's.
func checkLinks(v membership.View, from, to *config.File) error {
	for _, m := range v.Where((*membership.Member).Accepted) {
		suits := func(f *config.File) bool { return f.Settings(m.Name, m.Group).Network.SuitsFirstRelease() }
		if suits(to) || !suits(from) {
			continue
		}
		if old := firstReleaseOnTheWay(v, m); old != nil {
			return membership.Refuse(membership.Denied, "the network settings of %s have %s, and %s runs a "+
				`release that would misread them; finish "keelson upgrade" first`,
				m.Name, config.NewLinkSettings, old.Name)
		}
	}
	return nil
}

// firstReleaseOnTheWay returns a member through which m's settings pass and that runs the first release, or nil.
func firstReleaseOnTheWay(v membership.View, m *membership.Member) *membership.Member {
	for _, old := range v.Where((*membership.Member).Accepted) {
		if v.RunsFirstRelease(old.Name) && (old.Name == m.Name || old.Has(config.Controller)) {
			return old
		}
	}
	return nil
}
