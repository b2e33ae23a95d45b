package nodeapi

import (
	"context"
	"fmt"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/services/node/power"
)

// checkMayStop refuses to stop a controller that etcd needs for its quorum. A node that knows nothing of its cluster
// may stop.
func (s *server) checkMayStop(force bool) error {
	node, ok := s.api.Peers.Peek(s.service)
	if force || !ok {
		return nil
	}
	view := node.MemberCache.View()
	if err := view.CheckStop(view.Self); err != nil {
		return toStatus(fmt.Errorf("%w; force it to go ahead anyway", err))
	}
	return nil
}

func (s *server) Reboot(_ context.Context, request *nodev1.RebootRequest) (*nodev1.RebootResponse, error) {
	if err := s.checkMayStop(request.GetForce()); err != nil {
		return nil, err
	}
	s.api.Power.Ask(power.Reboot)
	return &nodev1.RebootResponse{}, nil
}

func (s *server) Shutdown(_ context.Context, request *nodev1.ShutdownRequest) (*nodev1.ShutdownResponse, error) {
	if err := s.checkMayStop(request.GetForce()); err != nil {
		return nil, err
	}
	s.api.Power.Ask(power.PowerOff)
	return &nodev1.ShutdownResponse{}, nil
}
