package gate

import (
	"context"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson-os/keelson/base/reconcile"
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
	pods := factory.Core().V1().Pods()
	changes, err := component.Changes(pods.Informer())
	if err != nil {
		return err
	}
	var reported kubelink.StopOrder
	step := func(context.Context) (reconcile.Next, error) {
		order := stopOrder(component.All(pods.Lister()))
		if !reflect.DeepEqual(order, reported) {
			report(order)
			reported = order
		}
		return reconcile.OnChange(), nil
	}
	go func() {
		if component.Sync(ctx, factory) {
			_ = reconcile.Loop{Inputs: reconcile.On(changes), Step: step}.Run(ctx) // Its step returns no error.
		}
	}()
	return nil
}

// stopOrder leaves out the pods that have the default priority and no sidecars.
func stopOrder(pods []*corev1.Pod) kubelink.StopOrder {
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
