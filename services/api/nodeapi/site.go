package nodeapi

import (
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// externalAddress returns a member's, or "" if none is known.
func externalAddress(view membership.View, name string) string {
	if address := view.SiteOf(name).External; address.IsValid() {
		return address.WithZone("").String()
	}
	return ""
}

// describeSite says how the node and its cluster are reached from outside, and warns of settings that cannot work where
// it runs. A cluster has those only if it was upgraded or restored there.
func (s *server) describeSite(r report, view membership.View) {
	r.Endpoint = s.assignment().Names.Endpoint
	r.RecoveryEpoch = view.RecoveryEpoch()
	r.ExternalAddress = externalAddress(view, view.Self)
	self, settings := view.Members[view.Self], s.lanSettings()
	isController := self != nil && self.Has(config.Controller)
	if err := settings.CheckPlatform(view.SiteOf(view.Self).Platform, isController); err != nil {
		r.warn(warning(reason.NoSharedLAN, "%v", err)...)
	}
}

// lanSettings returns those of the settings in force that may need a shared LAN.
func (s *server) lanSettings() config.Kubernetes {
	a := s.assignment()
	settings := config.Kubernetes{VirtualIP: a.Names.VirtualIP, LoadBalancerCIDRs: a.Kubernetes.LoadBalancerCIDRs}
	if self := s.self(); self != nil {
		settings.PodNetwork = self.Cluster.Kubernetes.PodNetwork
	}
	return settings
}

// checkPromotion refuses to make a controller of a worker that could not hold the virtual IP.
func (s *server) checkPromotion(name string, roles []string) error {
	view, err := s.view()
	if err != nil {
		return err
	}
	roles, _ = config.ParseRoles(roles) // the store refuses those that are invalid
	if old := view.Members[name]; old == nil || old.Has(config.Controller) {
		return nil
	}
	promoted := &membership.Member{Name: name, Roles: roles, Platform: view.SiteOf(name).Platform}
	return toStatus(view.CheckPlatform(promoted, config.Kubernetes{VirtualIP: s.assignment().Names.VirtualIP}))
}

// joinAddresses returns where a new machine asks to join. The endpoint is first, since it outlasts the controllers.
// Their own addresses follow, for a machine that cannot use it, such as one that is behind the balancer itself.
func joinAddresses(endpoint string, controllers []string) []string {
	if endpoint == "" {
		return controllers
	}
	return append([]string{endpoint}, controllers...)
}
