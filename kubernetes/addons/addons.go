// Package addons keeps the manifests of the configuration's add-ons applied. Only the active controller applies them.
//
// An object that is dropped from the manifests is deleted only if all of this holds: an add-on created it, an operator
// agreed to its deletion, its add-on has been applied in full, and no data goes with it. Any other dropped object is
// released: it loses the add-on's label, and stays. The plan that the operator is shown comes from the same function
// that decides this.
//
// What is meant to run once is not kept applied: see once.go for Jobs and their like, and hooks.go for a chart's hooks.
package addons

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// reapplyEvery is how soon an object is restored that somebody has changed or deleted.
const reapplyEvery = 30 * time.Second

// Service returns the service "addons". An add-on that fails does not fail the service: its state goes to report.
func Service(
	node kubelink.Config,
	api *graph.Value[component.APIServer],
	cluster *graph.Value[kubelink.Cluster],
	declared *graph.Value[kubelink.Declared],
	report func([]kubelink.Addon),
) graph.Service {
	s := service{
		node:     node,
		api:      api,
		cluster:  cluster,
		declared: declared,
		report:   report,
	}
	return graph.Service{
		Name:    kubelink.Addons,
		Reason:  reason.AddonServiceFailed,
		Watches: graph.Keys(api, cluster, declared),
		Run:     s.run,
	}
}

type service struct {
	node     kubelink.Config
	api      *graph.Value[component.APIServer]
	cluster  *graph.Value[kubelink.Cluster]
	declared *graph.Value[kubelink.Declared]
	report   func([]kubelink.Addon)
}

func (s service) run(ctx context.Context) error {
	settings, err := component.Settings(s.node, kubecerts.Addons)
	if err != nil {
		return err
	}
	c, err := newClient(settings)
	if err != nil {
		return err
	}
	if _, err := s.api.Wait(ctx); err != nil {
		return err
	}
	ap := &applier{
		client:  c,
		store:   &store{client: c},
		log:     graph.Log(ctx),
		timeout: time.Minute * time.Duration(s.node.Slowdown),
		inForce: func() int64 { return s.due(ctx).Revision },
		fetch: func(ctx context.Context, revision int64, addon string) (string, error) {
			return kubelink.FetchManifest(ctx, layout.ManifestSocket, revision, addon)
		},
	}
	server, err := kubelink.Serve(ctx, layout.AddonPlanSocket, planner{c, ap.store})
	if err != nil {
		return fmt.Errorf("listen for PID 1: %w", err)
	}
	defer server.Close()
	graph.Ready(ctx)
	rounds := newSchedule(s.due, ap.applyAll, s.report)
	return reconcile.Loop{Inputs: reconcile.On(graph.Source(ctx, s.cluster, s.declared)), Step: rounds.step}.Run(ctx)
}

// due returns the revision to keep applied, which is 0 unless this controller is the active one.
func (s service) due(ctx context.Context) kubelink.Declared {
	d, _ := s.declared.Peek(ctx)
	if c, _ := s.cluster.Peek(ctx); !c.IsActive {
		return kubelink.Declared{}
	}
	return d
}

// A schedule says when to make a round: at once for a new revision, soon while an add-on is not applied, and
// otherwise now and then. Other changes of the membership cause none.
type schedule struct {
	due    func(context.Context) kubelink.Declared
	round  func(context.Context, kubelink.Declared) []kubelink.Addon
	report func([]kubelink.Addon)

	backoff retry.Backoff
	// declared and states are those of the last round, and next is when to repeat it.
	declared kubelink.Declared
	states   []kubelink.Addon
	next     time.Time
}

func newSchedule(
	due func(context.Context) kubelink.Declared,
	round func(context.Context, kubelink.Declared) []kubelink.Addon,
	report func([]kubelink.Addon),
) *schedule {
	backoff := retry.Backoff{First: time.Second, Max: reapplyEvery / 2}
	return &schedule{due: due, round: round, report: report, backoff: backoff}
}

func (s *schedule) step(ctx context.Context) (reconcile.Next, error) {
	declared := s.due(ctx)
	if declared.Revision != s.declared.Revision {
		s.backoff.Reset()
		s.report(s.statesBefore(declared))
	} else if left := time.Until(s.next); left > 0 {
		return reconcile.Within(left), nil
	}
	var states []kubelink.Addon
	if declared.Revision != 0 {
		states = s.round(ctx, declared)
	}
	s.report(states)
	if !slices.Equal(awaitedObjects(states), awaitedObjects(s.states)) { // It has got further.
		s.backoff.Reset()
	}
	pause := s.pauseAfter(states)
	s.declared, s.states, s.next = declared, states, time.Now().Add(pause)
	return reconcile.Within(pause), nil
}

// statesBefore returns what to show during a revision's first round, which may be long.
func (s *schedule) statesBefore(next kubelink.Declared) (states []kubelink.Addon) {
	for _, a := range config.InOrder(next.Addons) {
		same := func(old config.Addon) bool { return old.Name == a.Name && old.Manifest == a.Manifest }
		unchanged := slices.ContainsFunc(s.declared.Addons, same) && s.declared.Stored[a.Name] == next.Stored[a.Name]
		i := slices.IndexFunc(s.states, func(state kubelink.Addon) bool { return state.Name == a.Name })
		if unchanged && i >= 0 {
			states = append(states, s.states[i])
		} else {
			states = append(states, kubelink.Addon{Name: a.Name, State: waiting, Detail: beingApplied})
		}
	}
	return states
}

// awaitedObjects leaves out the cause after each object's name, whose wording may differ in every round.
func awaitedObjects(states []kubelink.Addon) (names []string) {
	for _, a := range states {
		if a.State == waiting {
			name, _, _ := strings.Cut(a.Detail, ": ")
			names = append(names, name)
		}
	}
	return names
}

func (s *schedule) pauseAfter(states []kubelink.Addon) time.Duration {
	switch {
	case len(states) == 0:
		return time.Hour
	case slices.ContainsFunc(states, func(a kubelink.Addon) bool { return a.State != applied }):
		return s.backoff.Next()
	}
	return reapplyEvery
}
