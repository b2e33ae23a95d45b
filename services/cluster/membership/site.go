package membership

import (
	"cmp"
	"maps"
	"net/netip"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
)

// A Site is where a member runs, as it says itself. It is zero on bare metal, and for the first release.
type Site struct {
	Platform config.Platform `json:"platform,omitempty"`
	// External is an address at which it is reached from outside its network. It need not hold that.
	External netip.Addr `json:"external,omitzero"`
}

// NoteSite records where this node runs, or a member that has connected to it. That is kept when the member
// disconnects.
func (c *Cache) NoteSite(name string, site Site) {
	c.mu.Lock()
	if c.view.sites[name] == site {
		c.mu.Unlock()
		return
	}
	defer c.endChange()
	sites := map[string]Site{}
	maps.Copy(sites, c.view.sites)
	maps.DeleteFunc(sites, func(other string, _ Site) bool {
		return other != c.view.Self && c.view.Members[other] == nil
	})
	sites[name] = site
	c.view.sites = sites
}

// SiteOf returns where a member runs. Of one that has not connected since this node started, it knows only the platform
// that the member joined with.
func (v View) SiteOf(name string) Site {
	site := v.sites[name]
	if m := v.Members[name]; m != nil {
		site.Platform = cmp.Or(site.Platform, m.Platform)
	}
	return site
}

// CheckPlatform refuses a machine whose platform cannot work with the cluster's settings, in the roles that it is to
// have. It does not if this controller is on that platform itself: such a cluster was upgraded or restored there, its
// owner may have made the cloud's network fit, and it must still be able to replace its nodes.
func (v View) CheckPlatform(m *Member, settings config.Kubernetes) error {
	if m.Platform == v.SiteOf(v.Self).Platform {
		return nil
	}
	if err := settings.CheckPlatform(m.Platform, m.Has(config.Controller)); err != nil {
		return RefuseAs(Denied, reason.NoSharedLAN, "%s: %v", m.Name, err)
	}
	return nil
}
