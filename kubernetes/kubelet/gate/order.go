package gate

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// StopOrder returns the order in which pods are to stop. It leaves out those with the default priority and no sidecars.
func StopOrder(pods []*corev1.Pod) kubelink.StopOrder {
	order := kubelink.StopOrder{}
	for _, pod := range pods {
		if place := stopPlace(pod); place.Priority != 0 || len(place.Sidecars) > 0 {
			order[component.RuntimeUID(pod)] = place
		}
	}
	return order
}

func stopPlace(pod *corev1.Pod) (place kubelink.StopPlace) {
	if pod.Spec.Priority != nil {
		place.Priority = *pod.Spec.Priority
	}
	for _, c := range pod.Spec.InitContainers {
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			place.Sidecars = append(place.Sidecars, c.Name)
		}
	}
	return place
}
