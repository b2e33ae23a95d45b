package gate

import (
	"cmp"
	"context"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// FollowStopOrder calls report with the order of a node's pods, at first and after each change, until ctx
// ends. It returns at once. It reports nothing before it has all the pods, so PID 1 keeps what it last knew.
func FollowStopOrder(
	ctx context.Context,
	client kubernetes.Interface,
	node string,
	report func(kubelink.StopOrder),
) error {
	factory := component.Informers(client, "", "spec.nodeName="+node)
	pods := factory.Core().V1().Pods().Informer()
	changed, err := component.Changes(pods)
	if err != nil {
		return err
	}
	go func() {
		if !component.Sync(ctx, factory) {
			return
		}
		var reported kubelink.StopOrder
		for {
			if order := stopOrder(pods.GetStore()); !reflect.DeepEqual(order, reported) {
				report(order)
				reported = order
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}()
	return nil
}

func stopOrder(pods cache.Store) kubelink.StopOrder {
	order := kubelink.StopOrder{}
	for _, object := range pods.List() {
		pod := object.(*corev1.Pod)
		if place := stopPlace(pod); place.Priority != 0 || len(place.Sidecars) > 0 {
			order[runtimeUID(pod.ObjectMeta)] = place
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

// runtimeUID returns the UID on a pod's containers. A static pod's is not that of its mirror in the API.
func runtimeUID(pod metav1.ObjectMeta) string {
	return cmp.Or(pod.Annotations[corev1.MirrorPodAnnotationKey], string(pod.UID))
}
