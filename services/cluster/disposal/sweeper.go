package disposal

import (
	"context"
	"log/slog"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// These times are multiplied by the slowdown.
const (
	// patience is how long a worker must be out of touch. It lets all find a leader that has just started.
	patience = 30 * time.Second
	// firstPatience is for a worker that was never seen to have a Node. It may be restarting before its first.
	firstPatience = 10 * time.Minute
	callTimeout   = 10 * time.Second
)

// A worker that has been in doubt for some time is looked at again after a tenth of that time, within these limits.
const (
	minPause = time.Second
	maxPause = 15 * time.Second
)

// nodes are Kubernetes' Nodes.
type nodes interface {
	HasNode(ctx context.Context, name string) (bool, error)
	Close()
}

// members are the changes that a sweeper makes: see [membership.Store].
type members interface {
	NoteRegistered(context.Context, *membership.Member) error
	Dispose(context.Context, *membership.Member) (bool, error)
}

// A doubt is about a disposable worker that is out of touch, or is not known to have had a Node.
type doubt struct {
	member    *membership.Member
	connected bool
	// since is when this controller first saw the worker in that state. due is when to ask for its Node.
	since, due time.Time
}

// A sweeper remembers only times. A new leader starts them afresh, and so errs on the side of keeping a worker.
type sweeper struct {
	view     func() membership.View
	members  members
	inForce  func(context.Context) (*config.File, error)
	connect  func(membership.View) (nodes, error)
	slowdown int
	log      *slog.Logger

	// file is the configuration in force at fileVersion, which is a [membership.Presence.Config].
	file        *config.File
	fileVersion int64
	// doubts are by the members' keys, since a new machine may take a name.
	doubts map[string]*doubt
}

func (s *sweeper) slowed(d time.Duration) time.Duration { return d * time.Duration(s.slowdown) }

// sweep settles the doubts that are due. It returns when to call it again, or 0 if only a change calls for that.
func (s *sweeper) sweep(ctx context.Context) (time.Duration, error) {
	v := s.view()
	if v.Leader != v.Self || !v.Presence[v.Self].Quorate {
		s.doubts = nil
		return 0, nil
	}
	if err := s.readConfig(ctx, v); err != nil {
		s.doubts = nil // It cannot follow who connects meanwhile.
		return maxPause, err
	}
	s.noteDoubts(v)
	if err := s.settleDue(ctx, v); err != nil {
		return s.slowed(minPause), err
	}
	if len(s.doubts) == 0 {
		return 0, nil
	}
	pause := s.slowed(firstPatience)
	for _, d := range s.doubts {
		pause = min(pause, time.Until(d.due))
	}
	return max(pause, minPause), nil
}

func (s *sweeper) readConfig(ctx context.Context, v membership.View) error {
	version := v.Presence[v.Self].Config
	if s.file != nil && version == s.fileVersion {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.slowed(callTimeout))
	defer cancel()
	file, err := s.inForce(ctx)
	s.file, s.fileVersion = file, version
	return err
}

func (s *sweeper) noteDoubts(v membership.View) {
	now := time.Now()
	doubts := map[string]*doubt{}
	for _, m := range v.Members {
		connected := v.Reaches(m.Name)
		if connected && m.Registered || !m.OnlyWorks() || !s.file.IsDisposable(m.Name, m.Group) {
			continue
		}
		d := s.doubts[string(m.Key)]
		if d == nil || d.connected != connected {
			d = &doubt{connected: connected, since: now, due: now}
		}
		d.member = m
		doubts[string(m.Key)] = d
	}
	s.doubts = doubts
}

func (s *sweeper) settleDue(ctx context.Context, v membership.View) error {
	var due []*doubt
	for _, d := range s.doubts {
		if !d.due.After(time.Now()) {
			due = append(due, d)
		}
	}
	if len(due) == 0 {
		return nil
	}
	api, err := s.connect(v)
	if err != nil {
		return err
	}
	defer api.Close()
	for _, d := range due {
		if err := s.settle(ctx, api, d); err != nil {
			return err
		}
		d.due = time.Now().Add(min(max(time.Since(d.since)/10, minPause), maxPause))
	}
	return nil
}

func (s *sweeper) settle(ctx context.Context, api nodes, d *doubt) error {
	ctx, cancel := context.WithTimeout(ctx, s.slowed(callTimeout))
	defer cancel()
	m, wait := d.member, firstPatience
	if m.Registered {
		wait = patience
	}
	hasNode, err := api.HasNode(ctx, m.Name)
	switch {
	case err != nil:
		return err
	case hasNode && !m.Registered:
		return s.members.NoteRegistered(ctx, m)
	case hasNode || d.connected || time.Since(d.since) < s.slowed(wait):
		return nil
	}
	// The copy may be a moment old, and a removal cannot be taken back.
	file, err := s.inForce(ctx)
	if err != nil || !file.IsDisposable(m.Name, m.Group) {
		return err
	}
	disposed, err := s.members.Dispose(ctx, m)
	if disposed {
		s.log.Info("removing a disposable worker that is out of touch and has no Node", "node", m.Name)
	}
	return err
}
