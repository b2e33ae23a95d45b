package component

import (
	"context"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"

	"github.com/keelson-os/keelson/base/reconcile"
)

// FollowPods calls report with what summarise makes of a factory's pods, at first and whenever that changes, until ctx
// ends. It returns at once. It reports nothing before it has all the pods, so PID 1 keeps what it last knew.
func FollowPods[Summary any](
	ctx context.Context,
	factory informers.SharedInformerFactory,
	summarise func([]*corev1.Pod) Summary,
	report func(Summary),
) error {
	pods := factory.Core().V1().Pods()
	changes, err := Changes(pods.Informer())
	if err != nil {
		return err
	}
	var reported *Summary
	step := func(context.Context) (reconcile.Next, error) {
		summary := summarise(All(pods.Lister()))
		if !reflect.DeepEqual(&summary, reported) {
			report(summary)
			reported = &summary
		}
		return reconcile.OnChange(), nil
	}
	go func() {
		if Sync(ctx, factory) {
			_ = reconcile.Loop{Inputs: reconcile.On(changes), Step: step}.Run(ctx) // Its step returns no error.
		}
	}()
	return nil
}
