package nodeconfig

import (
	"context"
	"sync"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/node/platform"
)

// A planner provides the network's plan, of which the configuration gives one part and the platform the other.
type planner struct {
	out      *graph.Value[uplink.Plan]
	instance *graph.Value[platform.Instance]

	mu   sync.Mutex
	plan uplink.Plan
	last provided
}

// set takes the configuration's part.
func (p *planner) set(ctx context.Context, plan uplink.Plan) {
	p.mu.Lock()
	defer p.mu.Unlock()
	plan.Platform, plan.TimeServers = p.plan.Platform, p.plan.TimeServers
	p.plan = plan
	p.publish(ctx)
}

// follow takes the platform's part whenever that changes, until ctx ends.
func (p *planner) follow(ctx context.Context) {
	for range graph.Changes(ctx, p.instance) {
		p.mu.Lock()
		p.publish(ctx)
		p.mu.Unlock()
	}
}

// publish keeps the platform's last part while its service restarts.
func (p *planner) publish(ctx context.Context) {
	if instance, described := p.instance.Peek(ctx); described {
		p.plan.Platform, p.plan.TimeServers = instance.Network, instance.TimeServers
	}
	provide(ctx, p.last, p.out, p.plan)
}
