package component

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
)

// RolePrefix begins the labels that name a Node's roles.
const RolePrefix = "node-role.kubernetes.io/"

// NoPodsTaint keeps ordinary pods off a controller that is no worker.
func NoPodsTaint() corev1.Taint {
	return corev1.Taint{Key: RolePrefix + "control-plane", Effect: corev1.TaintEffectNoSchedule}
}

// Family returns an address's.
func Family(address netip.Addr) corev1.IPFamily {
	if address.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}

// Sync starts the informers that have been asked for, and reports whether they listed their objects before ctx ended.
func Sync(ctx context.Context, factories ...informers.SharedInformerFactory) bool {
	for _, factory := range factories {
		factory.Start(ctx.Done())
	}
	for _, factory := range factories {
		factory.WaitForCacheSync(ctx.Done())
	}
	return ctx.Err() == nil
}

// BalancerAddresses returns the addresses in a Service's status.
func BalancerAddresses(s *corev1.Service) (addresses []netip.Addr) {
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		if address, err := netip.ParseAddr(ingress.IP); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
