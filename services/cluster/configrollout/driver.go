package configrollout

import (
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

const stepEvery = 500 * time.Millisecond

// Driver is the service "rollout". It runs on every controller, and on the one that leads etcd it moves rollouts on.
type Driver struct {
	Identity          *graph.Value[*identity.Identity]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	MemberCache       *graph.Value[*membership.Cache]
	Etcd              *graph.Value[etcd.Member]
	Holder            *graph.Value[*nodeconfig.Holder]

	Store    *graph.Value[*Store]
	Declared *graph.Value[kubelink.Declared]
}

// Service returns the service.
func (d Driver) Service() graph.Service {
	return graph.Service{
		Name:     kubelink.Rollout,
		Needs:    graph.Keys(d.Identity, d.ControllerSecrets, d.MemberCache, d.Etcd, d.Holder),
		Provides: graph.Keys(d.Store, d.Declared),
		Run:      d.run,
	}
}

func (d Driver) run(ctx context.Context) error {
	client, err := d.Etcd.Get(ctx).Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	book, slowdown := d.MemberCache.Get(ctx), d.Identity.Get(ctx).Cluster.Slowdown
	s, err := Open(ctx, client, book, d.ControllerSecrets.Get(ctx).Keys(), d.Holder.Get(ctx).BootstrapConfig())
	if err != nil {
		return err
	}
	d.Store.Provide(ctx, s)
	changes := client.Watch(ctx, headKey, clientv3.WithCreatedNotify())
	var h Head
	var since time.Time
	var declared [2]int64
	for {
		view, changed := book.Watch()
		if now := [2]int64{h.Base, view.Revision}; h.Base != 0 && now != declared {
			if err := d.declare(ctx, s, h, view); err != nil {
				return err
			}
			declared = now
		}
		var again <-chan time.Time
		if began := time.Now(); h.Target != 0 && view.Leader == view.Self {
			attempt, cancel := context.WithTimeout(ctx, 10*time.Second*time.Duration(slowdown))
			err := s.step(attempt, h, time.Since(since) > waveDeadline*time.Duration(slowdown))
			if cancel(); err != nil {
				graph.Log(ctx).Warn("to be tried again: " + err.Error())
			}
			again, changed = time.After(stepEvery+4*time.Since(began)), nil
		}
		select {
		case batch, open := <-changes:
			if !open {
				cause := batch.Err()
				return errors.Join(ctx.Err(), cause, errors.New("etcd's reports on the configuration ended"))
			}
			if h, err = s.Head(ctx); err != nil {
				return err
			}
			since = time.Now()
			book.Report(func(p *membership.Presence) { p.Config, p.PlansRemovals = h.version, true })
		case <-changed:
		case <-again:
		case <-ctx.Done():
			return nil
		}
	}
}

// declare passes on what the lead controller writes into Kubernetes. That waits for the end of a rollout, so none of it needs undoing.
func (d Driver) declare(ctx context.Context, s *Store, h Head, v membership.View) error {
	f, err := s.file(ctx, h.Base)
	if err != nil {
		return err
	}
	consent, err := s.consent(ctx, h.Base)
	if err != nil {
		return err
	}
	declared := kubelink.Declared{
		Revision: h.Base,
		Nodes:    map[string]kubelink.NodeMetadata{},
		Addons:   f.Cluster.Addons,
		Consent:  consent,
	}
	for name, m := range v.Members {
		own := f.Settings(name, m.Group)
		declared.Nodes[name] = kubelink.NodeMetadata{Labels: own.Labels, Taints: own.Taints}
	}
	d.Declared.Provide(ctx, declared)
	return nil
}
