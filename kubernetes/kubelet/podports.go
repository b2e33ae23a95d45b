package kubelet

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// podPorts returns the ports that the containers and sidecars of pods on the node's network declare. A pod that is
// being deleted still counts, and one that has ended does not.
func podPorts(pods []*corev1.Pod) kubelink.PodPorts {
	declared := map[corev1.Protocol][]uint16{}
	for _, pod := range pods {
		if !pod.Spec.HostNetwork || podutil.IsPodTerminal(pod) {
			continue
		}
		for c, kind := range podutil.ContainerIter(&pod.Spec, podutil.Containers|podutil.InitContainers) {
			if kind == podutil.InitContainers && !podutil.IsRestartableInitContainer(c) {
				continue
			}
			for _, port := range c.Ports { // The apiserver has checked the number, and filled in the protocol.
				declared[port.Protocol] = append(declared[port.Protocol], uint16(port.ContainerPort))
			}
		}
	}
	of := func(protocol corev1.Protocol) []uint16 {
		slices.Sort(declared[protocol])
		return slices.Compact(declared[protocol])
	}
	return kubelink.PodPorts{TCP: of(corev1.ProtocolTCP), UDP: of(corev1.ProtocolUDP), SCTP: of(corev1.ProtocolSCTP)}
}
