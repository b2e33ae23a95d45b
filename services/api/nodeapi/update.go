package nodeapi

import (
	"cmp"
	"context"
	"fmt"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/power"
	"github.com/keelson-os/keelson/storage/slot"
)

// defaultDeadline is a trial's, before it is multiplied by the slowdown.
const defaultDeadline = 5 * time.Minute

// checkUpdatable reports whether the node has slots, and knows whose updates to accept.
func (m machineServer) checkUpdatable() error {
	if m.api.Slots == nil {
		return errNoDisk
	}
	if m.self() == nil {
		return m.unavailable(identity.Name)
	}
	return nil
}

func (m machineServer) Update(stream nodev1.Machine_UpdateServer) error {
	if err := m.checkUpdatable(); err != nil {
		return err
	}
	file := readMessages(nil, stream.Recv, (*nodev1.Chunk).GetData)
	if err := m.api.Slots.Stage(stream.Context(), file, m.owner().Image); err != nil {
		return refusal(err)
	}
	return stream.SendAndClose(&nodev1.UpdateResponse{})
}

func (m machineServer) TrySlot(ctx context.Context, request *nodev1.TrySlotRequest) (*nodev1.TrySlotResponse, error) {
	if err := m.checkUpdatable(); err != nil {
		return nil, err
	}
	deadline, err := trialDeadline(request.GetDeadline().AsDuration(), m.self().Cluster.Slowdown)
	if err != nil {
		return nil, invalid(err)
	}
	if err := m.checkIdleSlot(); err != nil && !request.GetForce() {
		return nil, refusal(err)
	}
	hold, err := m.takeLock(ctx, membership.Reboot, "an upgrade or a rollback", request.GetForce())
	if err != nil {
		return nil, err
	}
	if err := m.api.Slots.Try(request.GetVersion(), request.GetBack(), deadline); err != nil {
		hold.Release()
		return nil, refusal(err)
	}
	m.api.Power.Ask(power.Reboot)
	return &nodev1.TrySlotResponse{}, nil
}

// trialDeadline returns the one that was asked for, or for 0 the default.
func trialDeadline(asked time.Duration, slowdown int) (time.Duration, error) {
	deadline := cmp.Or(asked, defaultDeadline*time.Duration(slowdown))
	if deadline < slot.MinTrial || deadline > slot.MaxTrial {
		return 0, fmt.Errorf("the deadline is %s, and must be from %s to %s", deadline, slot.MinTrial, slot.MaxTrial)
	}
	return deadline, nil
}
