package nodeapi

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/power"
)

// machineIDForReset returns "" for a node that cannot read its identity.
func (m machineServer) machineIDForReset() (string, error) {
	if self := m.self(); self != nil {
		return self.MachineID, nil
	}
	if !isStranded(m.statuses()) {
		return "", status.Error(codes.FailedPrecondition, "the node is still starting")
	}
	return "", nil
}

func (m machineServer) PlanReset(context.Context, *nodev1.PlanResetRequest) (*nodev1.PlanResetResponse, error) {
	if m.api.DiskKeys == nil {
		return nil, errNoDisk
	}
	machineID, err := m.machineIDForReset()
	if err != nil {
		return nil, err
	}
	erased, left := m.api.DiskKeys.Disks.PreviewErase(machineID)
	return &nodev1.PlanResetResponse{Erased: allValid(erased), Left: allValid(left)}, nil
}

func (m machineServer) Reset(ctx context.Context, request *nodev1.ResetRequest) (*nodev1.ResetResponse, error) {
	if m.api.DiskKeys == nil {
		return nil, errNoDisk
	}
	if request.GetBootId() != m.api.BootID {
		return nil, invalid(reason.WrongBootID.New("the boot ID is not this node's, so nothing was destroyed"))
	}
	machineID, err := m.machineIDForReset()
	if err != nil {
		return nil, err
	}
	hold, err := m.takeLock(ctx, membership.PowerOff, "a reset", request.GetForce())
	if err != nil {
		return nil, err
	}
	left, err := m.api.DiskKeys.Reset(ctx, machineID)
	if err != nil {
		hold.Release()
		return nil, refusal(err)
	}
	if request.GetReboot() {
		m.api.Power.Ask(power.Reboot)
	} else {
		m.api.Power.Ask(power.PowerOff)
	}
	return &nodev1.ResetResponse{Left: allValid(left)}, nil
}
