package component

import (
	"cmp"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// RolePrefix begins the labels that name a Node's roles.
const RolePrefix = "node-role.kubernetes.io/"

// NoPodsTaint keeps ordinary pods off a controller that is not also a worker.
func NoPodsTaint() corev1.Taint {
	return corev1.Taint{Key: RolePrefix + "control-plane", Effect: corev1.TaintEffectNoSchedule}
}

// Family returns the IP family of an address.
func Family(address netip.Addr) corev1.IPFamily {
	if address.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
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

// RuntimeUID returns the UID on a pod's containers. A static pod's is not that of its mirror in the API.
func RuntimeUID(pod *corev1.Pod) string {
	return cmp.Or(pod.Annotations[corev1.MirrorPodAnnotationKey], string(pod.UID))
}
