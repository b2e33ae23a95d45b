package membership

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// A Reconciler makes etcd's own members, and Kubernetes' Nodes, follow the membership.
// It runs on the controller that leads etcd. It remembers nothing, so the next leader can take over at any point.
type Reconciler struct {
	Store *Store
	// PeerURL returns the URL by which etcd knows a member.
	PeerURL func(name string) string
	// DeleteNode deletes a Node from Kubernetes. It must succeed if there is no such Node.
	DeleteNode func(ctx context.Context, name string) error
}

// Step takes the first possible step that works, and says what that was. With "" and no error, nothing is left to do.
func (r Reconciler) Step(ctx context.Context) (string, error) {
	view, err := r.Store.Current(ctx)
	if err != nil {
		return "", err
	}
	peers, err := r.Store.etcd.MemberList(ctx)
	if err != nil {
		return "", fmt.Errorf("list etcd's members: %w", err)
	}
	var failures []error
	for _, next := range plan(view, peers.Members, r.PeerURL) {
		err := r.take(ctx, next)
		if err == nil {
			return next.String(), nil
		}
		failures = append(failures, fmt.Errorf("%s: %w", next, err))
	}
	return "", errors.Join(failures...)
}

func (r Reconciler) take(ctx context.Context, s step) error {
	if s.blocked != nil {
		return s.blocked
	}
	var err error
	switch s.action {
	case recordEtcdState:
		err = r.recordEtcdState(ctx, s.name, s.peer)
	case addLearner:
		_, err = r.Store.etcd.MemberAddAsLearner(ctx, []string{r.PeerURL(s.name)})
	case promoteLearner:
		_, err = r.Store.etcd.MemberPromote(ctx, s.peer.ID)
	case removeFromEtcd:
		err = r.removeFromEtcd(ctx, s.name, s.peer)
	case moveLeadership:
		_, err = r.Store.etcd.MoveLeader(ctx, s.peer.ID)
	case deleteMember:
		err = r.deleteMember(ctx, s.name)
	}
	return err
}

// removeFromEtcd takes the restart lock for a voter that works. One that does not is down already.
func (r Reconciler) removeFromEtcd(ctx context.Context, name string, peer *etcdserverpb.Member) error {
	cache := r.Store.cache
	if cache.View().NeedsLock(name) {
		hold, err := cache.TakeLock(ctx, Outage{Kind: removal, Purpose: "the removal of " + name})
		if err != nil {
			return err
		}
		defer hold.Release()
		if v := cache.View(); v.NeedsLock(name) {
			if err := v.checkLeaveEtcd(name); err != nil { // Another may have stopped before the lock was taken.
				return err
			}
		}
	}
	_, err := r.Store.etcd.MemberRemove(ctx, peer.ID)
	return err
}

func (r Reconciler) recordEtcdState(ctx context.Context, name string, peer *etcdserverpb.Member) error {
	revision := r.Store.cache.View().Revision
	return r.Store.change(ctx, func(v View) (edit, error) {
		if v.Revision != revision || v.Members[name] == nil {
			return edit{}, nil // The membership has changed, so what etcd said may be out of date too.
		}
		return edit{members: []*Member{v.Members[name].matchingEtcd(peer)}}, nil
	})
}

// deleteMember keeps the name taken until its Node is gone, so that the next machine of that name starts afresh.
func (r Reconciler) deleteMember(ctx context.Context, name string) error {
	if err := r.DeleteNode(ctx, name); err != nil {
		return err
	}
	return r.Store.change(ctx, func(v View) (edit, error) {
		if m := v.Members[name]; m == nil || m.Accepted() {
			return edit{}, nil
		}
		return edit{gone: []string{name}}, nil
	})
}
