package configrollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// PullerName is the name of the service.
const PullerName = "config"

// A Source is the controllers.
type Source interface {
	Settings(ctx context.Context, r nodeconfig.Report) (*nodeconfig.Assignment, error)
}

// A Confirmation is how a node that has no peers learns that it can still be reached.
type Confirmation struct{ awaited atomic.Int64 }

// Awaited returns the revision that lacks only this, or 0.
func (c *Confirmation) Awaited() int64 { return max(c.awaited.Load(), 0) }

// Give reports whether that revision was awaited.
func (c *Confirmation) Give(revision int64) bool {
	return revision > 0 && c.awaited.CompareAndSwap(revision, -revision)
}

// Puller is the service "config". It keeps the node's settings those that the cluster has for it.
type Puller[S Source] struct {
	Statuses     func() ([]graph.Status, <-chan struct{})
	Confirmation *Confirmation

	Identity    *graph.Value[*identity.Identity]
	Holder      *graph.Value[*nodeconfig.Holder]
	MemberCache *graph.Value[*membership.Cache]
	Source      *graph.Value[S]
	Store       *graph.Value[*Store]
}

// Service returns the service.
func (p Puller[S]) Service() graph.Service {
	return graph.Service{
		Name:    PullerName,
		Needs:   graph.Keys(p.Identity, p.Holder, p.MemberCache, p.Source),
		Watches: graph.Keys(p.Store),
		Run:     p.run,
	}
}

// An occasion is all that a pull's answer depends on.
type occasion struct {
	head       int64
	controller bool
	report     nodeconfig.Report
}

func (p Puller[S]) run(ctx context.Context) error {
	holder, book, started := p.Holder.Get(ctx), p.MemberCache.Get(ctx), time.Now()
	last := occasion{head: -1}
	for pause := time.Duration(0); ctx.Err() == nil; {
		view, changed := book.Watch()
		self := cmp.Or(view.Members[view.Self], &membership.Member{})
		now := occasion{max(last.head, 0), self.Has(config.Controller), holder.Report()}
		for _, presence := range view.Presence {
			now.head = max(now.head, presence.Config)
		}
		var again <-chan time.Time
		if now != last {
			a, err := p.pull(ctx, view, self, now.report)
			if err == nil && (a.Kubernetes.ControlPlane != nil) != now.controller {
				err = fmt.Errorf("that controller has not heard of the roles of %s yet", view.Self)
			}
			if err == nil {
				if err := p.take(ctx, *a, started); err != nil {
					return err
				}
				last, pause = now, 0
				continue
			}
			if _, own := p.Store.Peek(ctx); own || !self.InEtcd() { // or else it is shown to wait for its own etcd
				graph.Trouble(
					ctx,
					fmt.Errorf(
						"using the stored revision %d, and waiting for a controller: %w",
						now.report.Revision,
						err,
					),
				)
			}
			pause = min(2*pause+200*time.Millisecond, 5*time.Second)
			again = time.After(pause)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
	return nil
}

func (p Puller[S]) pull(
	ctx context.Context, view membership.View, self *membership.Member, r nodeconfig.Report,
) (*nodeconfig.Assignment, error) {
	if view.Revision == 0 { // self may stand in for a missing entry, and lack the node's group and roles
		return nil, errors.New("the list of members has not come from etcd yet")
	}
	store, own := p.Store.Peek(ctx)
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second*time.Duration(p.Identity.Get(ctx).Cluster.Slowdown))
	defer cancel()
	if own {
		return store.Pull(ctx, self, r)
	}
	return p.Source.Get(ctx).Settings(ctx, r)
}

func (p Puller[S]) take(ctx context.Context, a nodeconfig.Assignment, started time.Time) error {
	holder := p.Holder.Get(ctx)
	if own := holder.Current().Kubernetes.ControlPlane; (own == nil) != (a.Kubernetes.ControlPlane == nil) {
		if err := holder.Serve(a.Kubernetes.ControlPlane); err != nil {
			return err
		}
	}
	r, disturbed := holder.Report(), a.Disturbs(holder.Current())
	if a.Revision == r.Undone && len(disturbed) > 0 {
		graph.Trouble(ctx, fmt.Errorf("it undid revision %d, and keeps %d: %s", r.Undone, r.Revision, r.Cause))
		return nil
	}
	if len(disturbed) > 0 {
		t := trial{
			statuses:     p.Statuses,
			book:         p.MemberCache.Get(ctx),
			confirmation: p.Confirmation,
			slowdown:     p.Identity.Get(ctx).Cluster.Slowdown,
			revision:     a.Revision,
		}
		graph.Trouble(ctx, fmt.Errorf("trying revision %d", a.Revision))
		t.prepare(ctx, started, disturbed)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err := holder.Try(a); err != nil {
			return err
		}
		if failure := t.judge(ctx); failure != nil {
			graph.Log(ctx).Warn("undoing: "+failure.Error(), "revision", a.Revision)
			return holder.Undo(failure.Error())
		}
	}
	if err := holder.Keep(a); err != nil {
		return err
	}
	graph.Describe(ctx, fmt.Sprint("revision ", a.Revision))
	graph.Ready(ctx)
	return nil
}
