// Package scheduler runs upstream's kube-scheduler.
package scheduler

import (
	"context"
	"fmt"
	"net/http"
	"os"

	"k8s.io/component-base/configz"
	"k8s.io/klog/v2"
	v1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"sigs.k8s.io/yaml"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/election"
	"github.com/keelson-os/keelson/kubernetes/secureport"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Service returns the service "scheduler".
func Service(
	config kubelink.Config, api *graph.Value[component.APIServer], cluster *graph.Value[kubelink.Cluster],
) graph.Service {
	// Making options registers things for the whole process, so it is done before any component runs.
	o, invalid := newOptions(config)
	pods := &podResources{}
	term := func(ctx context.Context) error { return run(ctx, o, pods) }
	port := secureport.Port{
		Number:  layout.SchedulerPort,
		Service: kubelink.Scheduler,
		Paths:   map[string]http.Handler{"/metrics/resources": pods},
	}
	elected := election.Component{User: kubecerts.Scheduler, Invalid: invalid, Work: term, Port: port}
	return graph.Service{
		Name:    kubelink.Scheduler,
		Reason:  reason.SchedulerFailed,
		Watches: graph.Keys(api, cluster),
		Run:     elected.Run(config, api, cluster),
	}
}

func newOptions(config kubelink.Config) (*options.Options, error) {
	o := options.NewOptions()
	kubeconfig := component.Kubeconfig(config, kubecerts.Scheduler)
	ours := []string{"--kubeconfig=" + kubeconfig, "--leader-elect=false", "--secure-port=0"}
	if err := component.Parse(*o.Flags, ours, config.ControlPlane.Args.Scheduler); err != nil {
		return nil, err
	}
	if o.ConfigFile == "" {
		return o, nil
	}
	text, err := withKubeconfig(o.ConfigFile, kubeconfig)
	if err != nil {
		return nil, reason.KubernetesSettingsInvalid.Wrap(err)
	}
	o.ConfigFile, err = component.File("scheduler.yaml", text)
	return o, err
}

// withKubeconfig returns the operator's configuration file with our kubeconfig in it, because upstream ignores the
// flag --kubeconfig when it is given such a file.
func withKubeconfig(path, kubeconfig string) ([]byte, error) {
	if _, err := options.LoadConfigFromFile(klog.Background(), path); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file v1.KubeSchedulerConfiguration
	if err := yaml.Unmarshal(text, &file); err != nil {
		return nil, err
	}
	file.ClientConnection.Kubeconfig = kubeconfig
	return yaml.Marshal(file)
}

func run(ctx context.Context, o *options.Options, pods *podResources) error {
	completed, scheduler, err := app.Setup(ctx, o)
	if err != nil {
		return err
	}
	defer configz.Delete("componentconfig") // Otherwise the next term could not register it.
	completed.InformerFactory.Start(ctx.Done())
	completed.InformerFactory.WaitForCacheSync(ctx.Done())
	defer pods.serveFrom(completed.InformerFactory.Core().V1().Pods().Lister())()
	graph.Ready(ctx)
	return app.Run(ctx, completed, scheduler)
}
