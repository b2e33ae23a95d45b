package etcd

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

var errAddressChanged = reason.EtcdStarting.New("the node's address has changed")

// supervise runs the etcd process until it ends, its data is found to be damaged, or the node's address changes.
func (e Etcd) supervise(ctx context.Context) error {
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	members := e.MemberCache.Get(ctx)
	config, member, err := prepare(e.Identity.Get(ctx), e.ControllerSecrets.Get(ctx), e.Dir.Get(ctx))
	if err != nil {
		return err
	}
	config.Quota = e.quota(ctx)
	config.Peers = peersToJoin(members.View())
	member.Condemn = func(damage Damage) { stop(damage) }
	talker := &talker{
		config:   config,
		member:   member,
		value:    e.Member,
		revision: e.Revision,
		report: func(quorate bool, leader string) {
			members.Report(func(p *membership.Presence) { p.Quorate, p.Leader = quorate, leader })
		},
	}
	go func() { stop(e.awaitMove(running)) }()
	child := process.Child[Config, Health]{Name: Name, Log: Name, Path: layout.Init, Grace: grace, Talk: talker.talk}
	err = child.Supervise(running, e.Reaper, e.Logs)
	e.Member.Withdraw(ctx, errors.New("it has stopped"))
	return cmp.Or(context.Cause(running), err)
}

// peersToJoin returns nil only if there has been no cluster yet. Once there has, a member that has lost its data must
// not bootstrap another.
func peersToJoin(view membership.View) map[string]string {
	if view.Revision == 0 {
		return nil
	}
	peers := map[string]string{}
	for _, m := range view.Where((*membership.Member).InEtcd) {
		peers[m.Name] = PeerURL(m.Name)
	}
	return peers
}

// awaitMove returns when the node's address changes, since etcd would take most of a minute to give up its connections
// from the old one.
func (e Etcd) awaitMove(ctx context.Context) error {
	var first netip.Addr
	for address, known := range e.Address.Watch(ctx) {
		first = cmp.Or(first, address)
		if known && address != first && hasPeers(e.MemberCache.Get(ctx).View()) {
			return errAddressChanged
		}
	}
	return ctx.Err()
}

func hasPeers(view membership.View) bool { return len(view.Where((*membership.Member).InEtcd)) > 1 }

// A talker is PID 1's side of the link to one etcd process. It turns the member's health into the service's state.
type talker struct {
	config   Config
	member   Member
	value    *graph.Value[Member]
	revision *atomic.Int64
	// report tells the other nodes.
	report func(quorate bool, leader string)

	mu   sync.Mutex
	last Health
}

func (t *talker) talk(ctx context.Context, link *process.Link[Config, Health]) error {
	defer t.report(false, "")
	if err := link.Send(t.config); err != nil {
		return err
	}
	return t.follow(ctx, link.Receive)
}

// follow applies each report, and notices when they stop coming. It returns the error of receive.
func (t *talker) follow(ctx context.Context, receive func() (Health, error)) error {
	t.last = Health{Trouble: "not started"}
	patience := 3 * heartbeat * time.Duration(t.config.Slowdown)
	// The first report may take long, since it follows the replay of the log.
	silence := time.AfterFunc(time.Hour, func() {
		t.apply(ctx, Health{Trouble: "the etcd process has stopped responding", Reason: reason.EtcdUnresponsive})
	})
	defer silence.Stop()
	for {
		h, err := receive()
		if err != nil {
			return err
		}
		silence.Reset(patience)
		if h.Revision != 0 {
			t.revision.Store(h.Revision)
		}
		h.Revision = 0
		t.apply(ctx, h)
	}
}

func (t *talker) apply(ctx context.Context, h Health) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case h == t.last, ctx.Err() != nil:
		return
	case h.Reason == reason.EtcdDamaged:
		t.member.Condemn(Damage(h.Trouble))
	case h.Trouble != "":
		t.value.Withdraw(ctx, h.Reason.New(h.Trouble))
	case t.last.Trouble != "":
		os.RemoveAll(filepath.Join(t.config.DataDir, layout.EtcdDamaged))
		t.value.Provide(ctx, t.member)
	}
	t.last = h
	t.report(h.Trouble == "", h.Leader)
}
