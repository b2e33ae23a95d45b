package nodeapi

import (
	"context"
	"fmt"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// takeLock takes the restart lock, or refuses. A node that knows nothing of its cluster needs none.
func (s *server) takeLock(
	ctx context.Context, kind membership.OutageKind, purpose string, force bool,
) (*membership.Hold, error) {
	node, ok := s.api.Peers.Peek(s.service)
	if !ok {
		return nil, nil
	}
	outage := membership.Outage{Kind: kind, Purpose: purpose}
	if force {
		return node.MemberCache.SeizeLock(outage), nil
	}
	hold, err := node.MemberCache.TakeLock(ctx, outage)
	if err != nil {
		return nil, toStatus(fmt.Errorf("%w; force it to go ahead anyway", err))
	}
	return hold, nil
}

// restartService takes the restart lock first, if etcd restarts with the service.
func (s *server) restartService(ctx context.Context, name string, force bool) error {
	if graph.RestartsWith(s.statuses(), name, etcd.Name) {
		hold, err := s.takeLock(ctx, membership.Brief, "a restart of "+name, force)
		if err != nil {
			return err
		}
		hold.ReleaseWhenDown()
	}
	return s.api.Services.Restart(name)
}

// restartLock says which other controller this one would have to wait for, or returns "".
func restartLock(v membership.View) string {
	err := v.CheckOutage(v.Self, membership.Outage{Kind: membership.Reboot})
	if reason.Of(err) != reason.RestartLocked {
		return ""
	}
	return err.Error()
}
