package configchange

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/wait"
)

// lookTimeout is short, since a node whose network changes may stop answering at any moment.
const lookTimeout = 8 * time.Second

// awaitRollout waits until a change is applied or undone. Meanwhile it tracks the nodes whose network changes.
func awaitRollout(ctx context.Context, cluster conn.Cluster, change *nodev1.ConfigChange) error {
	var tracking sync.WaitGroup
	defer tracking.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, effect := range change.GetEffects() {
		if slices.Contains(effect.GetServices(), "network") {
			tracking.Go(func() { track(ctx, cluster, effect, change.GetRevision()) })
		}
	}
	w := &rolloutWatch{cluster: cluster, change: change, say: cluster.UI.Changes(), lastSeen: time.Now()}
	defer w.disconnect()
	return wait.Until(ctx, func() (bool, error) { return w.judge(w.history(ctx)) })
}

// A rolloutWatch follows one revision in the history.
type rolloutWatch struct {
	cluster conn.Cluster
	change  *nodev1.ConfigChange
	say     func(string)
	// session is kept for as long as it works.
	session *conn.Session
	// lastSeen is when a controller last listed the revision.
	lastSeen time.Time
}

func (w *rolloutWatch) history(ctx context.Context) ([]Revision, error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	if w.session == nil {
		known, err := w.cluster.State()
		if err != nil {
			return nil, err
		}
		w.session, err = w.cluster.AnyController(ctx, known.Entrances())
		if err != nil {
			return nil, err
		}
	}
	history, err := revisions(ctx, w.session)
	if err != nil {
		w.disconnect()
	}
	return history, err
}

func (w *rolloutWatch) disconnect() {
	w.session.Close()
	w.session = nil
}

// judge takes the outcome of one look at the history, and reports whether the revision is applied.
func (w *rolloutWatch) judge(history []Revision, failure error) (bool, error) {
	if conn.IsRevoked(failure) {
		return false, failure
	}
	number := w.change.GetRevision()
	i := slices.IndexFunc(history, func(r Revision) bool { return r.Revision == number })
	if i < 0 && time.Since(w.lastSeen) > wait.StartTimeout {
		cause := cmp.Or(conn.Plain(failure), errors.New("the revision is gone"))
		return false, fmt.Errorf(`no controller has answered for %s; see "keelson config history" later: %w`,
			ui.Duration(wait.StartTimeout), cause)
	}
	if i < 0 {
		w.say(fmt.Sprintf("revision %d: waiting for a controller to answer", number))
		return false, nil
	}
	w.lastSeen = time.Now()
	r := history[i]
	if r.State == "undone" {
		err := fmt.Errorf("revision %d was undone, and %d is in force: %s", number, w.change.GetBaseRevision(), r.Cause)
		return false, reason.ConfigUndone.Wrap(err)
	}
	w.say(strings.TrimSuffix(fmt.Sprintf("revision %d: %s: %s", number, r.State, r.remark()), ": "))
	return r.State == "applied", nil
}

// track looks for a node whose network changes, at its known address and its new ones, until ctx ends.
func track(ctx context.Context, cluster conn.Cluster, effect *nodev1.ConfigEffect, revision int64) {
	known, err := cluster.State()
	if err != nil {
		return
	}
	node := known.Node(effect.GetNode())
	if node.NodeAPI == "" {
		return // it is reached through others, and so has peers to confirm its new network
	}
	t := tracker{cluster: cluster, revision: revision, candidates: []state.Node{node}, saved: node}
	if !node.Forwarded() && node.Reach == state.Inside {
		for _, address := range effect.GetAddresses() {
			t.candidates = append(t.candidates, node.At(address))
		}
	}
	for retry.Sleep(ctx, wait.Interval) {
		t.look(ctx)
	}
}

type tracker struct {
	cluster  conn.Cluster
	revision int64
	// candidates are the places where the node may be, and saved is the one that the home has.
	candidates []state.Node
	saved      state.Node
}

// look saves where the node answers. A node without peers undoes a change of its network unless it is told that it
// was reached, so look tells it. Only a new connection proves that.
func (t *tracker) look(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	s, err := t.cluster.AnyMember(ctx, t.candidates)
	if err != nil {
		return
	}
	defer s.Close()
	if s.Node != t.saved {
		t.save(s.Node)
	}
	if s.LastStatus.GetAwaitsConfirmation() == t.revision {
		_, _ = s.ConfirmConfig(ctx, &nodev1.ConfirmConfigRequest{Revision: t.revision}) // the next look tries again
	}
}

func (t *tracker) save(node state.Node) {
	if err := t.cluster.Home.Edit(func(c *state.Cluster) { c.Put(node) }); err != nil {
		return // the next look tries again
	}
	t.saved = node
	t.cluster.UI.Progress(node.Name + " answers at " + node.NodeAPI)
}
