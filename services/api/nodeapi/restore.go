package nodeapi

import (
	"context"
	"os"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/services/cluster/recovery"
	"github.com/keelson-os/keelson/services/node/disks"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/services/node/power"
)

var errRecovering = refusal(
	reason.RecoveryInProgress.New("the node is being restored, recovered or readmitted already"),
)

// recoverOnce runs a restore or a recovery, unless another is under way or has left a plan that is not carried out.
func (r recoveryServer) recoverOnce(run func() error) error {
	if !r.recovering.TryLock() {
		return errRecovering
	}
	defer r.recovering.Unlock()
	for _, plan := range []string{layout.RecoveryPlan, layout.Readmission} {
		if _, err := os.Stat(plan); err == nil {
			return errRecovering
		}
	}
	return refusal(toStatus(run()))
}

func (r recoveryServer) Restore(stream nodev1.Recovery_RestoreServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	restore, err := r.prepareRestore(stream.Context(), first)
	if err != nil {
		return err
	}
	file := readMessages(first.GetChunk(), stream.Recv, (*nodev1.RestoreRequest).GetChunk)
	err = r.recoverOnce(func() error { return restore.Commit(stream.Context(), file, first.GetFileKey()) })
	if err != nil {
		return err
	}
	defer r.api.Power.Ask(power.Reboot) // after the answer, and even if that cannot be sent
	return stream.SendAndClose(&nodev1.RestoreResponse{})
}

// prepareRestore checks the first message of a restore, and changes nothing.
func (r recoveryServer) prepareRestore(ctx context.Context, request *nodev1.RestoreRequest) (recovery.Restore, error) {
	var none recovery.Restore
	if request.GetBootId() != r.api.BootID {
		return none, invalid(reason.WrongBootID.New("the boot ID is not this node's, so nothing was changed"))
	}
	node, ok := r.api.Peers.Peek(r.service)
	if !ok {
		return none, r.unavailable(peersService)
	}
	settings, ok := r.settingsForRestore()
	if !ok {
		return none, r.unavailable(settingsService)
	}
	restore := recovery.Restore{
		Archiver:  r.archiver(),
		Identity:  r.self().Identity,
		Node:      node,
		Settings:  settings,
		MountEtcd: r.mountEtcd,
		Admin:     r.caller(ctx).Key,
		Force:     request.GetForce(),
	}
	for _, document := range request.GetRevocations() {
		list, err := revocation.Format.Decode(document)
		if err != nil {
			return none, invalid(err)
		}
		restore.Revocations = append(restore.Revocations, list)
	}
	if r.api.DiskKeys == nil {
		return restore, nil
	}
	restore.Has = r.api.DiskKeys.Keyring.Status().Has
	return restore, r.checkNoTrial()
}

// checkNoTrial refuses what ends with a reboot, while that could take the node back to its former release.
func (r recoveryServer) checkNoTrial() error {
	if r.api.DiskKeys == nil {
		return nil
	}
	if slots := r.api.Slots.State(); slots == nil || slots.OnTrial {
		return refusal(reason.VersionOnTrial.New("an update may be on trial, and a reboot would end that"))
	}
	return nil
}

// settingsForRestore does not wait for settings that are missing, which may be in the very etcd that needs a restore.
func (r recoveryServer) settingsForRestore() (nodeconfig.Assignment, bool) {
	if settings, ok := r.api.Settings.Peek(r.service); ok {
		return settings.Current(), true
	}
	return nodeconfig.StandIn(r.service, r.api.Seed, r.api.BootInfo)
}

func (r recoveryServer) mountEtcd() error {
	var further *disks.Set // nil is a machine that has no disks of its own
	if r.api.DiskKeys != nil {
		further = r.api.DiskKeys.Disks
	}
	return further.MountEtcd(r.service, r.self().MachineID)
}
