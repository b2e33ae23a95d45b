package config

import (
	"fmt"
	"strings"

	"github.com/keelson-os/keelson/api/reason"
)

// CheckPlatform refuses the settings that need a shared LAN, if a node is on a platform that has none.
func (k *Kubernetes) CheckPlatform(p Platform, controller bool) error {
	return k.CheckPlatformChange(&Kubernetes{}, p, controller)
}

// CheckPlatformChange is like [Kubernetes.CheckPlatform], but lets pass the settings that old has too. A cluster that
// had them before its nodes knew their platform can then still change all others.
func (k *Kubernetes) CheckPlatformChange(old *Kubernetes, p Platform, controller bool) error {
	if p.SharesLAN() {
		return nil
	}
	var faults []string
	if controller && k.VirtualIP != "" && old.VirtualIP == "" {
		faults = append(faults, "kubernetes.virtualIP cannot move between controllers "+
			"(put the cloud's load balancer in front of them, and name it as endpoint)")
	}
	if len(k.LoadBalancerCIDRs) > 0 && len(old.LoadBalancerCIDRs) == 0 {
		faults = append(faults, "kubernetes.loadBalancerCIDRs cannot be announced "+
			"(the cloud's controller makes load balancers for Services)")
	}
	if k.PodNetwork == PodNetworkRouted && old.PodNetwork != PodNetworkRouted {
		faults = append(faults, "kubernetes.podNetwork cannot be routed (use wireguard, the default)")
	}
	if len(faults) == 0 {
		return nil
	}
	const format = "machines on %s share no LAN, and get packets only for the addresses that the cloud gave them, so %s"
	return reason.NoSharedLAN.Wrap(fmt.Errorf(format, p, strings.Join(faults, ", and ")))
}
