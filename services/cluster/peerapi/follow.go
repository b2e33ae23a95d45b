package peerapi

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

const (
	maxRedialPause = 2 * time.Second
	maxKnockPause  = 30 * time.Second
	maxKnocks      = 16 // at once
)

// A target is a controller, with all that a connection to it depends on.
type target struct {
	name, key string
	from, to  netip.Addr
}

func targets(v membership.View) (all []target) {
	own := v.Records[v.Self]
	for name, m := range v.Members {
		if m.InEtcd() && name != v.Self && v.Records[name] != nil && own != nil && !v.Removed {
			all = append(all, target{name, string(m.Key), own.Address, v.Records[name].Address})
		}
	}
	return all
}

// Follow stays in touch with every controller until ctx ends.
func (n *Node) Follow(ctx context.Context, log *slog.Logger) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { n.tryLeads(ctx, log) })
	stops := map[target]func(){}
	for v := range n.MemberCache.Views(ctx) {
		wanted := targets(v)
		for t, stop := range stops {
			if !slices.Contains(wanted, t) {
				stop()
				delete(stops, t)
			}
		}
		for _, t := range wanted {
			if stops[t] == nil {
				following, cancel := context.WithCancel(ctx)
				done := make(chan struct{})
				stops[t] = func() { cancel(); <-done }
				running.Go(
					func() { n.keepFollowing(following, t, log.With("controller", t.name, "address", t.to)); close(done) },
				)
			}
		}
	}
}

func (n *Node) keepFollowing(ctx context.Context, t target, log *slog.Logger) {
	defer graph.Contain(ctx)
	for pause, said := time.Duration(0), ""; graph.Sleep(ctx, pause/2+rand.N(pause/2+1)); pause = min(2*pause+100*time.Millisecond, maxRedialPause) {
		err := n.follow(ctx, t, func() { log.Info("in touch"); pause, said = 0, "" })
		if ctx.Err() == nil && err.Error() != said {
			said = err.Error()
			log.Warn("out of touch: " + said)
		}
	}
}

// relayed picks the records that a controller may have no other way to learn: the node's own, and other controllers'.
func relayed(v membership.View, records []*membership.Record) []*membership.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r *membership.Record) bool {
		return r.Name != v.Self && (v.Members[r.Name] == nil || !v.Members[r.Name].InEtcd())
	})
}

// follow is one connection. It always ends with an error.
func (n *Node) follow(ctx context.Context, t target, inTouch func()) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	whole, news := n.MemberCache.Follow()
	l, answer, err := n.open(
		ctx,
		t.to,
		[]byte(t.key),
		request{Call: callFollow, Records: relayed(n.MemberCache.View(), whole.Records)},
	)
	if err != nil {
		return err
	} else if answer.Update == nil {
		return errors.New("the controller's answer is incomplete")
	}
	inTouch()
	defer n.MemberCache.Hear(t.name, nil)
	go func(news *membership.News) {
		defer graph.Contain(ctx)
		for ; ; news = news.Next {
			select {
			case <-news.Ready:
			case <-ctx.Done():
				return
			}
			if records := relayed(
				n.MemberCache.View(),
				news.Update.Records,
			); len(records) > 0 &&
				send(l, membership.Update{Records: records}) != nil {
				hangUp()
			}
		}
	}(news)
	for u := *answer.Update; err == nil; u, err = receive[membership.Update](l) {
		if err := n.MemberCache.Apply(u); err != nil {
			return err
		}
		if u.Presence != nil {
			n.MemberCache.Hear(t.name, u.Presence)
		}
	}
	return err
}

// tryLeads swaps records with any controller that is at such an address. Following it is then left to [Node.Follow].
func (n *Node) tryLeads(ctx context.Context, log *slog.Logger) {
	defer graph.Contain(ctx)
	for {
		select {
		case <-ctx.Done():
			return
		case address := <-n.leads:
			call, hangUp := context.WithCancel(ctx)
			v := n.MemberCache.View()
			_, answer, err := n.open(
				call,
				address,
				nil,
				request{Call: callFollow, Records: relayed(v, v.Whole().Records)},
			)
			if hangUp(); err == nil && answer.Update != nil && n.MemberCache.Apply(*answer.Update) == nil {
				log.Info("found a controller", "address", address)
			}
		}
	}
}

// Knock calls on the members that do not follow this controller, which may be because it has moved, until ctx ends.
func (s *Server) Knock(ctx context.Context) {
	defer graph.Contain(ctx)
	for pause := time.Second; graph.Sleep(ctx, pause); pause = min(2*pause, maxKnockPause) {
		v := s.MemberCache.View()
		if s.Powers().ControllerSecrets == nil || v.Refusal() != "" {
			continue
		}
		certificate, err := s.certificate()
		if err != nil {
			continue // and handshakes fail for the same reason
		}
		var knocks errgroup.Group
		knocks.SetLimit(maxKnocks)
		for name, r := range v.Records {
			if name == v.Self || v.Connected[name] {
				continue
			}
			knocks.Go(func() error {
				defer graph.Contain(ctx)
				ctx, hangUp := context.WithCancel(ctx)
				defer hangUp()
				l, err := s.dial(ctx, r.Address, *certificate)
				if err != nil {
					return err
				}
				answer, err := l.call(request{Call: callKnock})
				for _, address := range answer.Controllers {
					s.Locate(address)
				}
				return err
			})
		}
		_ = knocks.Wait() // most that are missed are simply off
	}
}

// answerKnock follows a controller that it believes. One whose roster is out of date is told where the controllers are now.
func (s *Server) answerKnock(l line) (controllers []netip.Addr, err error) {
	if err = s.believe(l.peer()); err == nil {
		s.Locate(l.from())
	} else if _, doubt := s.revisionOf(l.peer()); doubt == nil {
		v := s.MemberCache.View()
		for _, m := range v.Where(func(m *membership.Member) bool { return m.InEtcd() && v.Records[m.Name] != nil }) {
			controllers, err = append(controllers, v.Records[m.Name].Address), nil
		}
	}
	return controllers, err
}
