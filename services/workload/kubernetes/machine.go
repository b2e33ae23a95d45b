package kubernetes

import (
	"context"
	"maps"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/node/platform"
)

// platformPatience is how long the process waits for a platform that has never answered. A Node that registers without
// its answer gets it later.
const platformPatience = time.Minute

func (p Process) awaitInstance(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, platformPatience)
	defer cancel()
	_, _ = p.Instance.Wait(ctx) // The platform's service says why it has no answer.
}

func machineOf(instance platform.Instance) kubelink.Machine {
	labels := map[string]string{
		config.RegionLabel: instance.Region,
		config.ZoneLabel:   instance.Zone,
		config.TypeLabel:   instance.Type,
	}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	return kubelink.Machine{ProviderID: instance.ProviderID, Labels: labels, External: instance.External}
}

func forwardMachine(ctx context.Context, l *link, value *graph.Value[platform.Instance]) {
	for instance, known := range value.Watch(ctx) {
		if !known {
			continue
		}
		if err := l.Send(kubelink.Down{Machine: new(machineOf(instance))}); err != nil {
			return // Receive fails too, and reports it
		}
	}
}
