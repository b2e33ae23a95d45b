package configrollout

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

const (
	// stepInterval is the least pause between two looks at the nodes' reports.
	stepInterval = 500 * time.Millisecond
	// etcdTimeout limits a step of the driver, and a pull. It is multiplied by the slowdown.
	etcdTimeout = 10 * time.Second
)

// Driver is the service "rollout". It runs on every controller, provides the store, and tells the nodes when the head
// has changed. On the controller that leads etcd it also moves rollouts on.
type Driver struct {
	Identity          *graph.Value[*identity.Identity]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	MemberCache       *graph.Value[*membership.Cache]
	Etcd              *graph.Value[etcd.Member]
	Settings          *graph.Value[*nodeconfig.Applier]

	Store    *graph.Value[*Store]
	Declared *graph.Value[kubelink.Declared]
}

// Service declares the service for the graph.
func (d Driver) Service() graph.Service {
	return graph.Service{
		Name:        kubelink.Rollout,
		Description: "Rolls changes of the configuration out to the nodes in waves",
		Reason:      reason.ConfigUnavailable,
		Needs:       graph.Keys(d.Identity, d.ControllerSecrets, d.MemberCache, d.Etcd, d.Settings),
		Provides:    graph.Keys(d.Store, d.Declared),
		Run:         d.run,
	}
}

func (d Driver) run(ctx context.Context) error {
	client, err := d.Etcd.Get(ctx).Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	keys, bootstrap := d.ControllerSecrets.Get(ctx).Keys(), d.Settings.Get(ctx).BootstrapConfig()
	store, err := Open(ctx, client, d.MemberCache.Get(ctx), keys, bootstrap)
	if err != nil {
		return err
	}
	server, err := kubelink.Serve(ctx, layout.ManifestSocket, manifestHandler{store})
	if err != nil {
		return fmt.Errorf("listen for the kubernetes process: %w", err)
	}
	defer server.Close()
	d.Store.Provide(ctx, store)
	loop := &driverLoop{store: store, out: d.Declared, slowdown: d.Identity.Get(ctx).Cluster.Slowdown}
	return loop.run(ctx)
}

// A driverLoop is one run of the [Driver].
type driverLoop struct {
	store    *Store
	out      *graph.Value[kubelink.Declared]
	slowdown int

	// The watch on the head sets headStale or watchEnded, and then notifies.
	headChanges           notify.Notifier
	headStale, watchEnded atomic.Bool

	// head is zero until the watch has begun. headRead is when it was last read.
	head     Head
	headRead time.Time
	// driving says that the last step worked on a rollout.
	driving bool
	// These are the revisions of the configuration and of the membership that out was last made from.
	declaredBase, declaredMembers int64
}

func (l *driverLoop) run(ctx context.Context) error {
	go l.watchHead(ctx)
	inputs := reconcile.On(&l.headChanges, notify.Func(l.membersChanged))
	return reconcile.Loop{Inputs: inputs, Step: l.step}.Run(ctx)
}

// watchHead also notifies once when the watch has begun, so no change falls between a read and the watch.
func (l *driverLoop) watchHead(ctx context.Context) {
	for range l.store.etcd.Watch(ctx, headKey, clientv3.WithCreatedNotify()) {
		l.headStale.Store(true)
		l.headChanges.Notify()
	}
	l.watchEnded.Store(true)
	l.headChanges.Notify()
}

// membersChanged is silent during a rollout. A step then costs work for every node, and comes on a timer anyway.
func (l *driverLoop) membersChanged() <-chan struct{} {
	if l.driving {
		return nil
	}
	return l.store.cache.Changed()
}

func (l *driverLoop) step(ctx context.Context) (reconcile.Next, error) {
	if err := l.refreshHead(ctx); err != nil {
		return reconcile.Done(), err
	}
	view := l.store.cache.View()
	if err := l.declare(ctx, view); err != nil {
		return reconcile.Done(), err
	}
	wasDriving := l.driving
	l.driving = l.head.Target != 0 && view.Leader == view.Self
	switch {
	case l.driving:
		began := time.Now()
		l.drive(ctx)
		return reconcile.Within(stepInterval + 4*time.Since(began)), nil
	case wasDriving: // The next step listens to the members again.
		return reconcile.Within(0), nil
	default:
		return reconcile.OnChange(), nil
	}
}

// refreshHead reads the head if it has changed, and tells the nodes, which then pull.
func (l *driverLoop) refreshHead(ctx context.Context) error {
	if l.watchEnded.Load() {
		return errors.Join(ctx.Err(), errors.New("etcd's watch on the configuration ended"))
	}
	if !l.headStale.Swap(false) {
		return nil
	}
	head, err := l.store.Head(ctx)
	if err != nil {
		return err
	}
	l.head, l.headRead = head, time.Now()
	l.store.cache.Report(func(p *membership.Presence) { p.Config, p.PlansRemovals = head.version, true })
	return nil
}

func (l *driverLoop) drive(ctx context.Context) {
	attempt, cancel := context.WithTimeout(ctx, etcdTimeout*time.Duration(l.slowdown))
	defer cancel()
	overdue := time.Since(l.headRead) > waveDeadline*time.Duration(l.slowdown)
	if err := l.store.step(attempt, l.head, overdue); err != nil {
		graph.Log(ctx).Warn("to be tried again: " + err.Error())
	}
}

// declare provides what the active controller writes into Kubernetes: add-ons, labels and taints. They come from the
// base and so wait for the end of a rollout, which means that none of them ever needs undoing.
func (l *driverLoop) declare(ctx context.Context, v membership.View) error {
	base := l.head.Base
	if base == 0 || (base == l.declaredBase && v.Revision == l.declaredMembers) {
		return nil
	}
	f, err := l.store.file(ctx, base)
	if err != nil {
		return err
	}
	consent, err := l.store.consent(ctx, base)
	if err != nil {
		return err
	}
	declared := kubelink.Declared{
		Revision: base,
		Nodes:    map[string]kubelink.NodeMetadata{},
		Consent:  consent,
	}
	declared.Addons, declared.Stored, err = declaredAddons(f)
	if err != nil {
		return fmt.Errorf("revision %d: %w", base, err)
	}
	for name, m := range v.Members {
		settings := f.Settings(name, m.Group)
		declared.Nodes[name] = kubelink.NodeMetadata{Labels: settings.Labels, Taints: settings.Taints}
	}
	l.out.Provide(ctx, declared)
	l.declaredBase, l.declaredMembers = base, v.Revision
	return nil
}
