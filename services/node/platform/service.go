package platform

import (
	"context"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
)

// Service returns the service "platform".
func (o Outputs) Service() graph.Service {
	return graph.Service{
		Name:        "platform",
		Description: "Finds out which cloud or hypervisor the machine is in",
		Provides:    graph.Keys(o.Platform, o.Instance),
		Run: func(ctx context.Context) error {
			o.Platform.Provide(ctx, config.Metal)
			o.Instance.Provide(ctx, Instance{})
			return nil
		},
	}
}
