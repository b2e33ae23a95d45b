// Package scheduler runs upstream's kube-scheduler.
package scheduler

import (
	"context"
	"fmt"
	"os"

	"k8s.io/component-base/configz"
	"k8s.io/klog/v2"
	v1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"sigs.k8s.io/yaml"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/election"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Service is the service "scheduler".
func Service(config kubelink.Config, api *graph.Value[component.APIServer]) graph.Service {
	// Making options registers things process-wide, so it is not left to race with other components.
	o := options.NewOptions()
	kubeconfig := component.Kubeconfig(config, kubecerts.Scheduler)
	invalid := component.Parse(
		*o.Flags,
		[]string{"--kubeconfig=" + kubeconfig, "--leader-elect=false", "--secure-port=0"},
		config.ControlPlane.Args.Scheduler,
	)
	if invalid == nil && o.ConfigFile != "" {
		o.ConfigFile, invalid = withKubeconfig(o.ConfigFile, kubeconfig)
	}
	return graph.Service{Name: kubelink.Scheduler, Watches: graph.Keys(api), Run: func(ctx context.Context) error {
		if invalid != nil {
			return invalid
		}
		if _, err := api.Wait(ctx); err != nil {
			return err
		}
		return election.RunAsLeader(
			ctx,
			config,
			kubecerts.Scheduler,
			func(ctx context.Context) error { return run(ctx, o) },
		)
	}}
}

// withKubeconfig returns a copy of the operator's file that names ours, since upstream then ignores the flag.
func withKubeconfig(path, kubeconfig string) (string, error) {
	if _, err := options.LoadConfigFromFile(klog.Background(), path); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	var file v1.KubeSchedulerConfiguration
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	if err := yaml.Unmarshal(text, &file); err != nil {
		return "", err
	}
	file.ClientConnection.Kubeconfig = kubeconfig
	if text, err = yaml.Marshal(file); err != nil {
		return "", err
	}
	return component.File("scheduler.yaml", text)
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
