package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/node/identity"
)

// A Reconciler makes etcd's members, and Kubernetes' Nodes, follow the membership.
// It runs on the controller that leads etcd, and remembers nothing.
type Reconciler struct {
	Store *Store
	// PeerURL returns the URL that etcd knows a member by.
	PeerURL func(name string) string
	// DeleteNode succeeds if there is no such Node.
	DeleteNode func(ctx context.Context, name string) error
}

type step struct {
	what string
	do   func(context.Context) error
}

// Step takes the first step that works, and returns what it was. With "" and no error, nothing is left to do.
func (s Reconciler) Step(ctx context.Context) (string, error) {
	view, err := s.Store.Current(ctx)
	if err != nil {
		return "", err
	}
	list, err := s.Store.etcd.MemberList(ctx)
	if err != nil {
		return "", fmt.Errorf("list etcd's members: %w", err)
	}
	var failures error
	for _, next := range s.plan(view, list.Members) {
		err := next.do(ctx)
		if err == nil {
			return next.what, nil
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", next.what, err))
	}
	return "", failures
}

// plan returns the steps that could be taken now.
func (s Reconciler) plan(v View, peers []*etcdserverpb.Member) (steps []step) {
	seats := map[string]*etcdserverpb.Member{}
	for name := range v.Members {
		url := s.PeerURL(name)
		if i := slices.IndexFunc(
			peers,
			func(p *etcdserverpb.Member) bool { return slices.Contains(p.PeerURLs, url) },
		); i >= 0 {
			seats[name] = peers[i]
		}
	}
	concerned := v.Where(func(m *Member) bool {
		return m.Leaving || m.InEtcd() || m.Has(config.Controller) || seats[m.Name] != nil
	})
	// All else is decided from the members' records, so those catch up with etcd first.
	for _, m := range concerned {
		// A rotation began just after this learner was added, and has no key for it. Its node knows of no seat yet.
		if v.Keys.Rotation.Stage != "" && !m.InEtcd() && seats[m.Name].GetIsLearner() {
			return []step{s.unseat(v, m.Name, seats[m.Name])}
		}
		if now := withSeat(*m, seats[m.Name]); now.EtcdID != m.EtcdID || now.Voter != m.Voter {
			return []step{s.record(m.Name, seats[m.Name])}
		}
	}
	queue := v.Where(func(m *Member) bool { return m.Has(config.Controller) && !m.InEtcd() && v.InTouch(m.Name) })
	for _, m := range concerned {
		switch seat := seats[m.Name]; {
		case seat == nil && m.Leaving:
			steps = append(steps, s.forget(m.Name))
		case seat == nil:
		case !m.Has(config.Controller) && m.Name == v.Self:
			steps = append(steps, s.handOver(v, seats))
		case v.Presence[m.Name].Damaged == m.EtcdID: // it then queues for a new seat
			steps = append(steps, s.unseat(v, m.Name, seat))
		case !m.Has(config.Controller),
			seat.IsLearner && !v.InTouch(m.Name) && len(queue) > 0: // it would hold up the queue
			steps = append(steps, s.unseat(v, m.Name, seat))
		case seat.IsLearner:
			steps = append(steps, s.promote(m.Name, seat))
		}
	}
	learner := slices.IndexFunc(peers, (*etcdserverpb.Member).GetIsLearner)
	if learner < 0 && len(queue) > 0 &&
		v.Keys.Rotation.Stage == "" { // or it could be given secrets that are half replaced
		steps = append(steps, s.seat(queue[0].Name))
	} else if learner >= 0 &&
		!slices.ContainsFunc(concerned, func(m *Member) bool { return seats[m.Name] == peers[learner] }) {
		steps = append(
			steps,
			s.unseat(v, "a former member", peers[learner]),
		) // added by a deposed leader, at the last moment
	}
	return steps
}

func withSeat(m Member, seat *etcdserverpb.Member) Member {
	m.Voter = seat != nil && !seat.IsLearner
	if seat == nil {
		m.EtcdID = ""
	} else if m.EtcdID != identity.BootstrapEtcdID {
		m.EtcdID = fmt.Sprintf("%x", seat.ID)
	}
	return m
}

func (s Reconciler) record(name string, seat *etcdserverpb.Member) step {
	revision := s.Store.book.View().Revision
	return step{"record the place of " + name + " in etcd", func(ctx context.Context) error {
		return s.Store.change(ctx, func(v View) (edit, error) {
			if v.Revision != revision || v.Members[name] == nil {
				return edit{}, nil // what etcd said may be out of date too
			}
			return edit{members: []*Member{new(withSeat(*v.Members[name], seat))}}, nil
		})
	}}
}

func (s Reconciler) seat(name string) step {
	return step{"add " + name + " to etcd as a learner", func(ctx context.Context) error {
		_, err := s.Store.etcd.MemberAddAsLearner(ctx, []string{s.PeerURL(name)})
		return err
	}}
}

// promote is refused by etcd until the learner has caught up.
func (s Reconciler) promote(name string, seat *etcdserverpb.Member) step {
	return step{"give " + name + " a vote", func(ctx context.Context) error {
		_, err := s.Store.etcd.MemberPromote(ctx, seat.ID)
		return err
	}}
}

func (s Reconciler) unseat(v View, name string, seat *etcdserverpb.Member) step {
	return step{"remove " + name + " from etcd", func(ctx context.Context) error {
		if !seat.IsLearner {
			if err := v.checkUnseat(name); err != nil { // another may have failed since it was asked for
				return err
			}
		}
		_, err := s.Store.etcd.MemberRemove(ctx, seat.ID)
		return err
	}}
}

// handOver leaves this member's removal to the next leader.
func (s Reconciler) handOver(v View, seats map[string]*etcdserverpb.Member) step {
	return step{"hand etcd's lead over", func(ctx context.Context) error {
		heirs := v.Where(func(m *Member) bool { return m.Controls() && v.Presence[m.Name].Quorate })
		if len(heirs) == 0 {
			return errors.New("no other controller works")
		}
		_, err := s.Store.etcd.MoveLeader(ctx, seats[heirs[0].Name].ID)
		return err
	}}
}

// forget keeps the name taken until its Node is gone, so that a successor starts afresh.
func (s Reconciler) forget(name string) step {
	return step{"delete " + name, func(ctx context.Context) error {
		if err := s.DeleteNode(ctx, name); err != nil {
			return err
		}
		return s.Store.change(ctx, func(v View) (edit, error) {
			if m := v.Members[name]; m == nil || m.Accepted() {
				return edit{}, nil
			}
			return edit{gone: []string{name}}, nil
		})
	}}
}
