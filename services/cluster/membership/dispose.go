package membership

import (
	"bytes"
	"context"

	"github.com/keelson-os/keelson/api/config"
)

// OnlyWorks reports whether the member is a worker and nothing else. No other can be disposed of.
func (m *Member) OnlyWorks() bool { return !m.Leaving && !m.Has(config.Controller) && !m.InEtcd() }

// still returns the present entry of a member, or nil if it has gone or another machine has taken its name.
func (l List) still(m *Member) *Member {
	if now := l.Members[m.Name]; now != nil && bytes.Equal(now.Key, m.Key) {
		return now
	}
	return nil
}

// NoteRegistered records that Kubernetes has a Node for a member.
func (s *Store) NoteRegistered(ctx context.Context, m *Member) error {
	return s.change(ctx, func(v View) (edit, error) {
		now := v.still(m)
		if now == nil || now.Registered {
			return edit{}, nil
		}
		noted := *now
		noted.Registered = true
		return edit{members: []*Member{&noted}}, nil
	})
}

// Dispose records that a worker is to leave, unless it has connected or been promoted meanwhile, and reports whether it
// did. The list of members then shuts its key out. Unlike [Store.Remove] it adds no revocation: an autoscaler would
// soon push those of stolen nodes out of their list.
func (s *Store) Dispose(ctx context.Context, m *Member) (bool, error) {
	var disposed bool
	err := s.change(ctx, func(v View) (edit, error) {
		now := v.still(m)
		disposed = now != nil && now.OnlyWorks() && !v.Reaches(m.Name)
		if !disposed {
			return edit{}, nil
		}
		return edit{members: []*Member{now.leaving()}}, nil
	})
	return disposed && err == nil, err
}
