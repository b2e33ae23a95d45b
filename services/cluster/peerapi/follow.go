package peerapi

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// A target is a controller to follow. It holds all that the connection depends on, so a change makes it a new target.
type target struct {
	name, key string
	from, to  netip.Addr
	// site is this node's own, which a controller hears of when the node connects.
	site membership.Site
}

// targets returns the controllers that a node is to follow.
func targets(v membership.View) []target {
	own := v.Records[v.Self]
	if own == nil || v.Removed {
		return nil
	}
	var all []target
	for name, m := range v.Members {
		if m.InEtcd() && name != v.Self && v.Records[name] != nil {
			all = append(all, target{
				name: name,
				key:  string(m.Key),
				from: own.Address,
				to:   v.Records[name].Address,
				site: v.SiteOf(v.Self),
			})
		}
	}
	return all
}

// Follow keeps a connection to every controller until ctx ends, and applies what they send to the cache.
func (n *Node) Follow(ctx context.Context, log *slog.Logger) {
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { n.tryHints(ctx, log) })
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
				stops[t] = n.startFollowing(ctx, t, log.With("controller", t.name, "address", t.to))
			}
		}
	}
	for _, stop := range stops {
		stop()
	}
}

// startFollowing follows one controller in the background. stop returns once the connection has ended.
func (n *Node) startFollowing(ctx context.Context, t target, log *slog.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { n.keepFollowing(ctx, t, log) })
	return func() {
		cancel()
		running.Wait()
	}
}

// keepFollowing connects again whenever the connection ends. It logs a failure only if that differs from the last.
func (n *Node) keepFollowing(ctx context.Context, t target, log *slog.Logger) {
	defer graph.Contain(ctx)
	const firstPause = 100 * time.Millisecond
	backoff := retry.Backoff{First: firstPause, Extra: firstPause, Max: 2 * time.Second, Jitter: true}
	logged := ""
	connected := func() {
		log.Info("connected")
		backoff.Reset()
		logged = ""
	}
	for ctx.Err() == nil {
		err := n.follow(ctx, t, connected)
		if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			log.Warn("not connected: " + logged)
		}
		backoff.Wait(ctx)
	}
}

// follow runs one connection, and always ends with an error.
func (n *Node) follow(ctx context.Context, t target, connected func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	whole, feed := n.MemberCache.Subscribe()
	r := request{Call: callFollow, Records: recordsToPassOn(n.MemberCache.View(), whole.Records)}
	c, answer, err := n.open(ctx, t.to, []byte(t.key), r)
	if err != nil {
		return err
	}
	if answer.Update == nil {
		return errIncomplete
	}
	connected()
	defer n.MemberCache.SetPresence(t.name, nil)
	go func() {
		defer graph.Contain(ctx)
		n.sendRecords(ctx, c, feed)
		cancel()
	}()
	u := *answer.Update
	for {
		if err := n.MemberCache.Apply(u); err != nil {
			return err
		}
		if u.Presence != nil {
			n.MemberCache.SetPresence(t.name, u.Presence)
		}
		u, err = receive[membership.Update](c)
		if err != nil {
			return err
		}
	}
}

// sendRecords passes new records on to a controller, until ctx ends or the connection fails.
func (n *Node) sendRecords(ctx context.Context, c conn, feed *membership.Feed) {
	for u := range feed.Updates(ctx) {
		records := recordsToPassOn(n.MemberCache.View(), u.Records)
		if len(records) == 0 {
			continue
		}
		if err := send(c, membership.Update{Records: records}); err != nil {
			return
		}
	}
}

// recordsToPassOn picks the records that a controller may have no other way to learn: this node's own, and those of
// other controllers.
func recordsToPassOn(v membership.View, records []*membership.Record) []*membership.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r *membership.Record) bool {
		m := v.Members[r.Name]
		isController := m != nil && m.InEtcd()
		return r.Name != v.Self && !isController
	})
}

// tryHints looks for controllers at the addresses that [Node.Locate] gets, until ctx ends.
func (n *Node) tryHints(ctx context.Context, log *slog.Logger) {
	defer graph.Contain(ctx)
	for {
		select {
		case <-ctx.Done():
			return
		case address := <-n.hints:
			if err := n.exchangeRecords(ctx, address); err == nil {
				log.Info("found a controller", "address", address)
			}
		}
	}
}

// exchangeRecords makes a call of "follow" to whichever controller is at an address, and hangs up after the reply.
// The reply has that controller's record, and so [Node.Follow] connects to it.
func (n *Node) exchangeRecords(ctx context.Context, address netip.Addr) error {
	v := n.MemberCache.View()
	r := request{Call: callFollow, Records: recordsToPassOn(v, v.Whole().Records)}
	call, cancel := context.WithCancel(ctx)
	_, answer, err := n.open(call, address, nil, r)
	cancel()
	if err != nil {
		return err
	}
	if answer.Update == nil {
		return errIncomplete
	}
	return n.MemberCache.Apply(*answer.Update)
}
