package configrollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// PullerName is the name of the [Puller]'s service.
const PullerName = "config"

// A Source asks a controller for the node's settings.
type Source interface {
	Settings(ctx context.Context, r nodeconfig.Report) (*nodeconfig.Assignment, error)
}

// Puller is the service "config". It runs on every node, and fetches, tries and keeps the settings that the cluster
// has for it.
type Puller[S Source] struct {
	Statuses     func() ([]graph.Status, <-chan struct{})
	Confirmation *Confirmation

	Identity    *graph.Value[*identity.Identity]
	Settings    *graph.Value[*nodeconfig.Applier]
	MemberCache *graph.Value[*membership.Cache]
	Source      *graph.Value[S]
	Store       *graph.Value[*Store]
}

// Service declares the service for the graph.
func (p Puller[S]) Service() graph.Service {
	return graph.Service{
		Name:        PullerName,
		Description: "Fetches this node's configuration, and undoes a bad change",
		Needs:       graph.Keys(p.Identity, p.Settings, p.MemberCache, p.Source),
		Watches:     graph.Keys(p.Store),
		Run:         p.run,
	}
}

func (p Puller[S]) run(ctx context.Context) error {
	const firstPause = 200 * time.Millisecond
	loop := &pullLoop[S]{
		Puller:  p,
		started: time.Now(),
		last:    pullInputs{headVersion: -1},
		backoff: retry.Backoff{First: firstPause, Extra: firstPause, Max: 5 * time.Second},
	}
	return reconcile.Loop{Inputs: reconcile.On(p.MemberCache.Get(ctx)), Step: loop.step}.Run(ctx)
}

// pullInputs are all that the answer to a pull depends on. The node pulls again only when they change.
type pullInputs struct {
	// headVersion is the newest that any controller has announced.
	headVersion int64
	controller  bool
	report      nodeconfig.Report
}

// A pullLoop is one run of the [Puller].
type pullLoop[S Source] struct {
	Puller[S]
	started time.Time
	// last are the inputs of the last pull that worked.
	last    pullInputs
	backoff retry.Backoff
}

func (l *pullLoop[S]) step(ctx context.Context) (reconcile.Next, error) {
	view := l.MemberCache.Get(ctx).View()
	self := cmp.Or(view.Members[view.Self], &membership.Member{})
	inputs := pullInputs{
		headVersion: max(l.last.headVersion, 0),
		controller:  self.Has(config.Controller),
		report:      l.Settings.Get(ctx).Report(),
	}
	for _, presence := range view.Presence {
		inputs.headVersion = max(inputs.headVersion, presence.Config)
	}
	if inputs == l.last {
		return reconcile.OnChange(), nil
	}
	assignment, err := l.pull(ctx, view, self, inputs.report)
	if err != nil {
		l.showWaiting(ctx, self, inputs.report.Revision, err)
		return reconcile.Within(l.backoff.Next()), nil
	}
	err = l.apply(ctx, *assignment)
	if _, mustWait := errors.AsType[*membership.Refusal](err); mustWait {
		graph.Trouble(ctx, fmt.Errorf("waiting to try revision %d: %w", assignment.Revision, err))
		return reconcile.After(lockRetry), nil // It pulls again, since the rollout may be undone meanwhile.
	}
	if err != nil {
		return reconcile.Done(), err
	}
	l.last = inputs
	l.backoff.Reset()
	return reconcile.Within(0), nil // If the report has changed, the next pull delivers it.
}

// pull asks the node's own store if it has one, and otherwise a controller.
func (l *pullLoop[S]) pull(
	ctx context.Context, view membership.View, self *membership.Member, r nodeconfig.Report,
) (*nodeconfig.Assignment, error) {
	if view.Revision == 0 { // self may stand in for a missing entry, and lack the node's group and roles.
		return nil, errors.New("the list of members has not come from etcd yet")
	}
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout*time.Duration(l.Identity.Get(ctx).Cluster.Slowdown))
	defer cancel()
	var a *nodeconfig.Assignment
	var err error
	if store, ok := l.Store.Peek(ctx); ok {
		a, err = store.Pull(ctx, self, r)
	} else {
		a, err = l.Source.Get(ctx).Settings(ctx, r)
	}
	if err != nil {
		return nil, err
	}
	if forController := a.Kubernetes.ControlPlane != nil; forController != self.Has(config.Controller) {
		return nil, fmt.Errorf("that controller has not heard of the roles of %s yet", view.Self)
	}
	return a, nil
}

func (l *pullLoop[S]) showWaiting(ctx context.Context, self *membership.Member, revision int64, cause error) {
	if _, hasStore := l.Store.Peek(ctx); self.InEtcd() && !hasStore {
		return // The graph already shows that the service waits for the node's own etcd, which is the better cause.
	}
	err := fmt.Errorf("using the stored revision %d, and waiting for a controller: %w", revision, cause)
	graph.Trouble(ctx, reason.ControllersUnreachable.Wrap(err))
}

// apply makes an assignment the node's settings, after a trial if it restarts any service.
func (l *pullLoop[S]) apply(ctx context.Context, a nodeconfig.Assignment) error {
	settings := l.Settings.Get(ctx)
	// A change of roles is not the revision's doing, so it takes effect without a trial.
	hadControlPlane := settings.Current().Kubernetes.ControlPlane != nil
	if hadControlPlane != (a.Kubernetes.ControlPlane != nil) {
		if err := settings.SetControlPlane(a.Kubernetes.ControlPlane); err != nil {
			return err
		}
	}
	r, disturbed := settings.Report(), a.Disturbs(settings.Current())
	switch {
	case len(disturbed) == 0:
		return l.keep(ctx, a)
	case a.Revision == r.Undone:
		err := fmt.Errorf("it undid revision %d, and keeps %d: %s", r.Undone, r.Revision, r.Cause)
		graph.Trouble(ctx, reason.ConfigUndone.Wrap(err))
		return nil
	default:
		return l.try(ctx, a, disturbed)
	}
}

// try returns a [membership.Refusal] if the change has to wait for the restart lock.
func (l *pullLoop[S]) try(ctx context.Context, a nodeconfig.Assignment, disturbed []string) error {
	view := l.MemberCache.Get(ctx).View()
	if err := obstacle(view, view.Self, disturbed); err != nil {
		return err
	}
	t := trial{
		statuses:     l.Statuses,
		cache:        l.MemberCache.Get(ctx),
		confirmation: l.Confirmation,
		slowdown:     l.Identity.Get(ctx).Cluster.Slowdown,
		revision:     a.Revision,
	}
	graph.Trouble(ctx, reason.ConfigOnTrial.Wrap(fmt.Errorf("trying revision %d", a.Revision)))
	t.prepare(ctx, l.started, disturbed)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var hold *membership.Hold
	if needsLock(disturbed) {
		var err error
		if hold, err = t.cache.TakeLock(ctx, outage()); err != nil {
			return err
		}
	}
	settings := l.Settings.Get(ctx)
	if err := settings.Try(a); err != nil {
		hold.Release()
		return err
	}
	if failure := t.judge(ctx); failure != nil {
		graph.Log(ctx).Warn("undoing: "+failure.Error(), "revision", a.Revision)
		if restartsEtcd(disturbed) {
			hold.ReleaseWhenDown()
		} else { // etcd restarts only if the old network settings bring another address.
			time.AfterFunc(t.stretch(holdTime), hold.Release)
		}
		return settings.Undo(failure.Error())
	}
	hold.Release()
	return l.keep(ctx, a)
}

func (l *pullLoop[S]) keep(ctx context.Context, a nodeconfig.Assignment) error {
	if err := l.Settings.Get(ctx).Keep(a); err != nil {
		return err
	}
	graph.Describe(ctx, fmt.Sprint("revision ", a.Revision))
	graph.Ready(ctx)
	return nil
}
