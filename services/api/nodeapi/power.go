package nodeapi

import (
	"context"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/power"
)

func (s *server) Reboot(ctx context.Context, request *nodev1.RebootRequest) (*nodev1.RebootResponse, error) {
	if _, err := s.takeLock(ctx, membership.Reboot, "a reboot", request.GetForce()); err != nil {
		return nil, err
	}
	s.api.Power.Ask(power.Reboot)
	return &nodev1.RebootResponse{}, nil
}

func (s *server) Shutdown(ctx context.Context, request *nodev1.ShutdownRequest) (*nodev1.ShutdownResponse, error) {
	if _, err := s.takeLock(ctx, membership.PowerOff, "a shutdown", request.GetForce()); err != nil {
		return nil, err
	}
	s.api.Power.Ask(power.PowerOff)
	return &nodev1.ShutdownResponse{}, nil
}
