// Package kubeproc supervises the kubernetes process from PID 1, and shows its
// services as part of the node's graph.
package kubeproc

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/keelson-os/keelson/kubernetes/link"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/consensus"
	"github.com/keelson-os/keelson/services/credentials"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/logs"
	"github.com/keelson-os/keelson/services/process"
	"github.com/keelson-os/keelson/services/runtime"
)

// Name is the name of the service and of its process.
const Name = "kubernetes"

const grace = 15 * time.Second

type conn = process.Link[link.Down, link.Up]

// Process is the service "kubernetes".
type Process struct {
	Reaper *process.Reaper
	Logs   *logs.Store
	BootID string
	View   *View

	Identity    *graph.Value[*identity.Identity]
	Address     *graph.Value[netip.Addr]
	Credentials *graph.Value[credentials.Dir]
	// After lists further needs, whose content the process does not read.
	After []graph.Key
	Etcd  *graph.Value[consensus.Member]
	// Containerd is nil on a machine that runs no pods.
	Containerd *graph.Value[runtime.Socket]
}

// Service returns the service.
func (p Process) Service() graph.Service {
	s := graph.Service{
		Name: Name, Needs: slices.Concat(graph.Keys(p.Identity, p.Address, p.Credentials), p.After), Watches: graph.Keys(p.Etcd),
		StopTimeout: grace + 5*time.Second,
		Run: func(ctx context.Context) error {
			child := process.Child[link.Down, link.Up]{Name: Name, Log: Name, Path: layout.Kubernetes, Grace: grace, Talk: p.talk}
			return child.Supervise(ctx, p.Reaper, p.Logs)
		},
	}
	if p.Containerd != nil {
		s.Watches = append(s.Watches, p.Containerd)
	}
	p.View.expect(link.Services(p.Containerd != nil))
	return s
}

func (p Process) talk(ctx context.Context, c *conn) error {
	id := p.Identity.Get(ctx)
	err := c.Send(link.Down{Config: &link.Config{
		NodeName: id.Name, BootID: p.BootID, Address: p.Address.Get(ctx), Credentials: p.Credentials.Get(ctx),
		PodRange: id.PodRange, ClusterPodRange: id.ClusterPodRange(), ServiceRange: id.ServiceRange(),
		Slowdown: id.Cluster.Slowdown, Pods: p.Containerd != nil,
	}})
	if err != nil {
		return err
	}
	go forward(ctx, c, link.Consensus, p.Etcd, func(m consensus.Member) string { return m.Endpoint })
	if p.Containerd != nil {
		go forward(ctx, c, link.Containerd, p.Containerd, func(s runtime.Socket) string { return string(s) })
	}
	defer p.View.detach(c)
	for {
		up, err := c.Receive()
		if err != nil {
			return err
		}
		p.View.update(c, up.Statuses)
		graph.Ready(ctx)
	}
}

func forward[T any](ctx context.Context, c *conn, service string, value *graph.Value[T], address func(T) string) {
	for content := range value.Watch(ctx) { // the zero content has no address
		if c.Send(link.Down{Endpoint: &link.Endpoint{Service: service, Address: address(content)}}) != nil {
			return // Receive fails too, and reports it
		}
	}
}
