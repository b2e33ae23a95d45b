// Package dhcp is a DHCPv4 client (RFC 2131) that holds on to its address, since a new one restarts much of a node.
//
// It renews a lease with its server, and then rebinds it with any. Many servers ignore a lease that they do not know,
// so where a request gets no answer the client also starts afresh, asking for the same address. At a boot with no
// server it uses the last lease, if that still lasts and an ARP probe finds the address free.
package dhcp

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/retry"
)

// A Client holds a lease on one link for as long as it can.
type Client struct {
	// Index is the link's.
	Index int
	// Link names the link in the memory, and has to be the same at the next boot.
	Link   string
	Memory *Memory
	// Carrier changes when the cable is plugged in, perhaps to another network.
	Carrier notify.Source
	// Use is called with each lease, and with nil when there is none.
	Use func(*Lease)
	Log *slog.Logger
}

// Run returns when ctx ends. It does not release the lease, which is wanted again after a reboot.
func (c Client) Run(ctx context.Context) { c.runOn(ctx, linkWire(c.Index)) }

// A session is the state of a running client.
type session struct {
	Client
	wire wire

	held *Lease // nil without a lease
	// unconfirmed says that no server has vouched for the lease since the boot, or since the cable was plugged in.
	unconfirmed bool
	// hostname is the one that the last try sent.
	hostname string
	// known is the record that the last try went by.
	known Record
	// saidNone says that Use has been called with nil, and with nothing since.
	saidNone bool

	due     time.Time
	backoff retry.Backoff
}

func (c Client) runOn(ctx context.Context, w wire) {
	c.Memory.awaitRestore(ctx)
	s := &session{Client: c, wire: w, backoff: retry.Backoff{First: time.Second, Max: 16 * time.Second, Jitter: true}}
	plugged := c.Carrier.Changed()
	for ctx.Err() == nil {
		changed := c.Memory.Changed()
		s.step(ctx)
		pause := time.Until(s.due)
		if s.held != nil {
			pause = min(pause, s.held.Left())
		}
		select {
		case <-plugged:
			plugged = c.Carrier.Changed()
			s.unconfirmed, s.due = true, time.Now()
			s.backoff.Reset()
		case <-changed:
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// step makes one try to get or extend a lease, if that is due or there is news.
func (s *session) step(ctx context.Context) {
	record, facts := s.Memory.recall(s.Link)
	if s.hasEnded(record) {
		s.lose("its time is over")
		return
	}
	hostname := cmp.Or(facts.Hostname, record.Hostname)
	isNews := hostname != s.hostname || s.held == nil && record.Address != s.known.Address
	if time.Now().Before(s.due) && !isNews {
		return
	}
	s.hostname, s.known = hostname, record
	tried := time.Now()
	l, err := s.ask(ctx, record.lease(facts))
	switch {
	case ctx.Err() != nil:
	case err == nil:
		s.bind(l)
	case s.hasEnded(record):
		s.lose("its time is over")
	case errors.Is(err, errRefused):
		s.lose(err.Error())
	case s.held == nil || s.held.Reused:
		s.Log.Warn("no new lease: " + err.Error())
		s.reuse(ctx)
		s.due = time.Now().Add(s.backoff.Next())
	case s.unconfirmed:
		s.Log.Warn("cannot confirm the lease: " + err.Error())
		s.due = time.Now().Add(s.backoff.Next())
	default:
		s.Log.Warn("cannot renew the lease: " + err.Error())
		s.due = s.held.nextTry(tried)
	}
}

// hasEnded also asks the wall clock about a reused lease, since a time server may have corrected that meanwhile.
func (s *session) hasEnded(record Record) bool {
	if s.held == nil {
		return false
	}
	return s.held.Left() <= 0 || s.held.Reused && time.Since(record.Began) >= s.held.endAfter
}

// ask talks to the servers as the state of the lease calls for. The recorded lease may be nil.
func (s *session) ask(ctx context.Context, recorded *Lease) (*Lease, error) {
	if s.held != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.held.Left())
		defer cancel()
	}
	talk := conversation{wire: s.wire, hostname: s.hostname, holds: s.held != nil}
	switch {
	case s.held == nil && recorded == nil:
		return talk.acquire(ctx, s.known.Address)
	case s.held == nil || s.unconfirmed:
		address := cmp.Or(s.held, recorded).Address.Addr()
		l, err := talk.confirm(ctx, address)
		if !errors.Is(err, errNoAnswer) {
			return l, err
		}
		return talk.acquire(ctx, address)
	case time.Since(s.held.began) < s.held.rebindAfter:
		return talk.extend(ctx, s.held.Address.Addr(), s.held.server())
	default:
		l, err := talk.extend(ctx, s.held.Address.Addr(), everyServer())
		if !errors.Is(err, errNoAnswer) {
			return l, err
		}
		return talk.acquire(ctx, s.held.Address.Addr())
	}
}

func (s *session) bind(l *Lease) {
	if s.held == nil || s.held.Reused || s.held.Address != l.Address || s.held.server() != l.server() {
		s.Log.Info("leased", "address", l.Address, "for", l.endAfter, "server", l.server())
	}
	s.unconfirmed = false
	s.due = l.began.Add(l.renewAfter)
	s.backoff.Reset()
	s.note(Record{
		Link:      s.Link,
		Address:   l.Address.Addr(),
		Hostname:  s.hostname,
		Began:     l.began,
		ACK:       l.ACK.ToBytes(),
		sinceBoot: true,
	})
	s.use(l)
}

// lose gives up the lease, so that no later boot uses it either. Its address is still asked for.
func (s *session) lose(why string) {
	s.Log.Warn("lost the lease: "+why, "address", s.known.Address)
	s.known.ACK = nil
	s.note(s.known)
	s.due = time.Now()
	s.use(nil)
}

// reuse takes up the recorded lease if it lasts and its address is free. It is called after every try that no server
// answers, since a switch that has just started may have dropped the first probes.
func (s *session) reuse(ctx context.Context) {
	record, facts := s.Memory.recall(s.Link)
	if record.Address != s.known.Address {
		return // it has only just been restored, and a server may yet confirm it
	}
	l := cmp.Or(s.held, record.lease(facts))
	if l == nil {
		s.use(nil)
		return
	}
	other, err := s.wire.probe(ctx, l.Address.Addr(), s.held != nil)
	switch {
	case ctx.Err() != nil:
	case err != nil:
		s.Log.Warn("cannot probe for the last address: " + err.Error())
	case other != nil:
		s.lose("the machine " + other.String() + " has its address")
		s.note(Record{Link: s.Link, Hostname: record.Hostname, Began: record.Began})
	case s.held == nil && l.Left() > 0:
		s.Log.Info("using the last lease until a server answers", "address", l.Address, "left", l.Left())
		s.unconfirmed, l.Reused = true, true
		s.use(l)
	}
}

func (s *session) note(r Record) {
	s.known = r
	s.Memory.remember(r)
}

func (s *session) use(l *Lease) {
	s.held = l
	if l != nil || !s.saidNone {
		s.Use(l)
	}
	s.saidNone = l == nil
}
