package nodeapi

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/node/power"
	"github.com/keelson-os/keelson/storage/slot"
)

// defaultDeadline is a trial's, before it is multiplied by the slowdown.
const defaultDeadline = 5 * time.Minute

// machine serves the calls that change what is on the disks.
type machine struct {
	nodev1.UnimplementedMachineServer
	*server
}

var errNoDisk = refusal(reason.NoOwnDisks.New("this node runs in namespaces, and has no disks of its own"))

func (m machine) Update(stream nodev1.Machine_UpdateServer) error {
	self := m.self()
	if m.api.Slots == nil {
		return errNoDisk
	} else if self == nil {
		return m.unavailable("identity")
	}
	file := &chunks{next: func() ([]byte, error) { c, err := stream.Recv(); return c.GetData(), err }}
	if err := m.api.Slots.Stage(stream.Context(), file, m.owner().Image); err != nil {
		return refusal(err)
	}
	return stream.SendAndClose(&nodev1.UpdateResponse{})
}

func (m machine) TrySlot(_ context.Context, request *nodev1.TrySlotRequest) (*nodev1.TrySlotResponse, error) {
	self := m.self()
	if m.api.Slots == nil {
		return nil, errNoDisk
	} else if self == nil {
		return nil, m.unavailable("identity")
	}
	deadline := cmp.Or(request.GetDeadline().AsDuration(), defaultDeadline*time.Duration(self.Cluster.Slowdown))
	if deadline < slot.MinTrial || deadline > slot.MaxTrial {
		return nil, status.Errorf(
			codes.InvalidArgument,
			"the deadline is %s, and must be from %s to %s",
			deadline,
			slot.MinTrial,
			slot.MaxTrial,
		)
	}
	if err := m.mayStop(request.GetForce()); err != nil {
		return nil, err
	}
	if err := m.api.Slots.Try(request.GetVersion(), request.GetBack(), deadline); err != nil {
		return nil, refusal(err)
	}
	m.api.Power.Ask(power.Reboot)
	return &nodev1.TrySlotResponse{}, nil
}

func (m machine) Snapshot(ctx context.Context, _ *nodev1.SnapshotRequest) (*nodev1.SnapshotResponse, error) {
	source, ok := m.api.Backups.Peek(m.service)
	if !ok {
		return nil, m.unavailable(backup.Name)
	}
	path, err := source.Keep(ctx, "upgrade")
	return &nodev1.SnapshotResponse{Path: path}, refusal(err)
}

func (m machine) Unlock(ctx context.Context, request *nodev1.UnlockRequest) (*nodev1.UnlockResponse, error) {
	if m.api.DiskKeys == nil {
		return nil, errNoDisk
	}
	if err := m.api.DiskKeys.Keys.Recover(ctx, request.GetPassphrase()); err != nil {
		return nil, refusal(err)
	}
	return &nodev1.UnlockResponse{Warning: valid(m.api.DiskKeys.Keys.Status().Warning())}, nil
}

// idForReset returns "" for a node that cannot read its identity.
func (m machine) idForReset() (string, error) {
	if self := m.self(); self != nil {
		return self.MachineID, nil
	}
	if !m.stranded() {
		return "", status.Error(codes.FailedPrecondition, "the node is still starting")
	}
	return "", nil
}

func (m machine) PlanReset(context.Context, *nodev1.PlanResetRequest) (*nodev1.PlanResetResponse, error) {
	if m.api.DiskKeys == nil {
		return nil, errNoDisk
	}
	machineID, err := m.idForReset()
	if err != nil {
		return nil, err
	}
	erased, left := m.api.DiskKeys.Disks.AtStake(machineID)
	return &nodev1.PlanResetResponse{Erased: allValid(erased), Left: allValid(left)}, nil
}

func (m machine) Reset(ctx context.Context, request *nodev1.ResetRequest) (*nodev1.ResetResponse, error) {
	if m.api.DiskKeys == nil {
		return nil, errNoDisk
	}
	if request.GetBootId() != m.api.BootID {
		return nil, invalid(reason.WrongBootID.New("the boot ID is not this node's, so nothing was destroyed"))
	}
	machineID, err := m.idForReset()
	if err != nil {
		return nil, err
	}
	if err := m.mayStop(request.GetForce()); err != nil {
		return nil, err
	}
	left, err := m.api.DiskKeys.Reset(ctx, machineID)
	if err != nil {
		return nil, refusal(err)
	}
	m.api.Power.Ask(map[bool]power.Request{true: power.Reboot, false: power.PowerOff}[request.GetReboot()])
	return &nodev1.ResetResponse{Left: allValid(left)}, nil
}
