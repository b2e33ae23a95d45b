// Kubernetes is the process that runs upstream's components, each as a service of its own graph. PID 1 starts it, and
// package kubelink holds what the two say to each other. graph.go lists the services: start there.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	_ "time/tzdata" // for CronJobs' time zones

	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	_ "k8s.io/component-base/metrics/prometheus/version"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/gctune"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/base/process/childmetrics"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/direct"
	"github.com/keelson-os/keelson/kubernetes/kubelet"
	"github.com/keelson-os/keelson/kubernetes/tokenkeys"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func main() { process.Main(run, childmetrics.Offer(legacyregistry.DefaultGatherer, "")) }

func run(ctx context.Context, link *process.Link[kubelink.Up, kubelink.Down], first kubelink.Down) error {
	if first.Config == nil {
		return errors.New("PID 1 sent no configuration")
	}
	config, out := *first.Config, logs.NewWriter(os.Stderr)
	local := direct.NewServer()
	if err := component.SetUpProcess(config, out); err != nil {
		return err
	}
	if err := component.GoDirect(config, local); err != nil {
		return err
	}
	ctx, exit := context.WithCancelCause(ctx)
	defer exit(nil)
	go gctune.Follow(ctx, gctune.Heap, gctune.Timers)
	parent := newParent(link)
	parent.machine = kubelet.NewMachine(config)
	if config.ControlPlane != nil {
		keys, err := tokenkeys.Load(config.Credentials)
		if err != nil {
			return err
		}
		parent.tokens = keys
	}
	services, err := wiring{config: config, local: local, parent: parent, out: out}.services(ctx)
	if err != nil {
		return err
	}
	for i := range services {
		services[i] = adapt(services[i], exit)
	}
	g, err := graph.New(out.Logger, services...)
	if err != nil {
		return err
	}
	go func() { exit(parent.obey(g)) }()
	go func() { exit(parent.report(g)) }()
	g.Run(ctx)
	return context.Cause(ctx)
}

// adapt gives upstream's code the service's log, and ends the process when a
// service that cannot start twice fails.
func adapt(s graph.Service, exit context.CancelCauseFunc) graph.Service {
	run := s.Run
	s.Run = func(ctx context.Context) (err error) {
		defer func() {
			if kubelink.StartsOnce(s.Name) && ctx.Err() == nil {
				final := errors.Join(fmt.Errorf("%s cannot be started again in this process", s.Name), err)
				exit(cmp.Or(reason.Of(err), s.Reason, reason.KubernetesProcessFailed).Wrap(final))
			}
		}()
		return run(component.WithLog(ctx))
	}
	return s
}
