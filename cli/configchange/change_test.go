package configchange

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/wait"
)

// A controller plans revision 2 on top of revision 1, and ends its rollout at once.
type controller struct {
	*nodetest.Node
	removals []*nodev1.AddonRemoval
	outcome  string
}

func (c controller) ApplyConfig(_ context.Context, r *nodev1.ApplyConfigRequest) (*nodev1.ConfigChange, error) {
	if !r.GetDryRun() {
		c.Record(fmt.Sprintf("apply %s on %d", r.GetAgreedPlan(), r.GetBaseRevision()))
	}
	return &nodev1.ConfigChange{Revision: 2, BaseRevision: 1, Difference: "+x", Plan: "p", Removals: c.removals}, nil
}

func (c controller) ListRevisions(
	context.Context, *nodev1.ListRevisionsRequest,
) (*nodev1.ListRevisionsResponse, error) {
	revision := &nodev1.Revision{Number: 2, State: c.outcome, Cause: "no route"}
	return &nodev1.ListRevisionsResponse{Revisions: []*nodev1.Revision{revision}}, nil
}

func TestOnlyThePlanThatWasAgreedToIsApplied(t *testing.T) {
	deletion := []*nodev1.AddonRemoval{{Kind: "Service", Namespace: "shop", Name: "web"}}
	release := []*nodev1.AddonRemoval{{Kind: "Namespace", Name: "shop", Stays: "it may hold data"}}
	applied := []string{"a: apply p on 1"}
	for name, c := range map[string]struct {
		removals       []*nodev1.AddonRemoval
		yes, dryRun    bool
		outcome, cause string
		want           []string
	}{
		"nothing is deleted":  {outcome: "applied", want: applied},
		"a dry run":           {dryRun: true, yes: true},
		"a deletion":          {removals: deletion, cause: "deletes Service shop/web"},
		"a deletion, and yes": {removals: deletion, yes: true, outcome: "applied", want: applied},
		"an object stays":     {removals: release, outcome: "applied", want: applied},
		"it is undone":        {outcome: "undone", cause: "undone, and 1 is in force: no route", want: applied},
	} {
		t.Run(name, func(t *testing.T) {
			fake := nodetest.NewCluster(t)
			fake.Add(controller{Node: nodetest.Controller("a"), removals: c.removals, outcome: c.outcome})
			cluster := fake.Conn()
			cluster.UI.Yes = c.yes
			var plan strings.Builder
			text := []byte("{apiVersion: keelson/v1, kind: Cluster, name: lab}")
			err := Apply(t.Context(), cluster, "cluster.yaml", text, Options{DryRun: c.dryRun, Output: &plan})
			if c.cause == "" {
				nodetest.Must(t, err)
			} else {
				nodetest.WantError(t, err, c.cause)
			}
			fake.WantEvents(c.want...)
			if !strings.HasPrefix(plan.String(), "+x\n") {
				t.Errorf("the plan is shown as %q", plan.String())
			}
		})
	}
}

func TestARolloutIsAwaitedThroughSilenceButNotForever(t *testing.T) {
	w := rolloutWatch{change: &nodev1.ConfigChange{Revision: 2}, say: func(string) {}, lastSeen: time.Now()}
	if done, err := w.judge(nil, io.EOF); done || err != nil {
		t.Errorf("a short silence ends the wait: %v", err)
	}
	if _, err := w.judge(nil, conn.RevokedError{}); !conn.IsRevoked(err) {
		t.Errorf("a revoked user gets: %v", err)
	}
	w.lastSeen = time.Now().Add(-2 * wait.StartTimeout)
	if _, err := w.judge(nil, io.EOF); !errors.Is(err, io.EOF) {
		t.Errorf("a long silence gives: %v", err)
	}
	if done, err := w.judge([]Revision{{Revision: 2, State: "rolling-out"}}, nil); done || err != nil {
		t.Errorf("a slow rollout ends the wait: %v", err)
	}
}

type loneNode struct{ *nodetest.Node }

func (n loneNode) ConfirmConfig(context.Context, *nodev1.ConfirmConfigRequest) (*nodev1.ConfirmConfigResponse, error) {
	n.Record("confirmed")
	return &nodev1.ConfirmConfigResponse{}, nil
}

func TestALoneNodeIsToldThatItWasReachedForItsOwnRevisionOnly(t *testing.T) {
	fake, node := nodetest.NewCluster(t), loneNode{nodetest.Controller("a")}
	fake.Add(node)
	node.Edit(func(s *nodev1.StatusResponse) { s.AwaitsConfirmation = 2 })
	for _, revision := range []int64{1, 2} {
		tracked := tracker{cluster: fake.Conn(), revision: revision, candidates: []state.Node{node.Address()}}
		tracked.look(t.Context())
	}
	fake.WantEvents("a: confirmed")
}
