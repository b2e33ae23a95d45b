// Package scheduler runs upstream's kube-scheduler.
package scheduler

import (
	"context"

	"k8s.io/component-base/configz"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"

	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/election"
	"github.com/keelson-os/keelson/kubernetes/link"
	"github.com/keelson-os/keelson/services/credentials"
	"github.com/keelson-os/keelson/services/graph"
)

// Service is the service "scheduler".
func Service(config link.Config, api *graph.Value[component.APIServer]) graph.Service {
	// Making options registers things process-wide, so it is not left to race with other components.
	o := options.NewOptions()
	invalid := component.Parse(*o.Flags, []string{"--kubeconfig=" + component.Kubeconfig(config, credentials.Scheduler), "--leader-elect=false", "--secure-port=0"})
	return graph.Service{Name: link.Scheduler, Watches: graph.Keys(api), Run: func(ctx context.Context) error {
		if invalid != nil {
			return invalid
		}
		if _, err := api.Wait(ctx); err != nil {
			return err
		}
		return election.Lead(ctx, config, credentials.Scheduler, func(ctx context.Context) error { return run(ctx, o) })
	}}
}

func run(ctx context.Context, o *options.Options) error {
	completed, scheduler, err := app.Setup(ctx, o)
	if err != nil {
		return err
	}
	defer configz.Delete("componentconfig") // or the next term could not register it
	completed.InformerFactory.Start(ctx.Done())
	completed.InformerFactory.WaitForCacheSync(ctx.Done())
	graph.Ready(ctx)
	return app.Run(ctx, completed, scheduler)
}
