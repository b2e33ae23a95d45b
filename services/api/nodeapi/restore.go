package nodeapi

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/recovery"
	"github.com/keelson-os/keelson/services/node/disks"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/services/node/power"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// recoveryServer serves backups, restores and the recovery from lost quorum.
type recoveryServer struct {
	nodev1.UnimplementedRecoveryServer
	*server
}

var errRefounding = refusal(reason.RecoveryInProgress.New("the node is being restored or recovered already"))

func (r recoveryServer) TakeBackup(_ *nodev1.TakeBackupRequest, stream nodev1.Recovery_TakeBackupServer) error {
	source, ok := r.api.Backups.Peek(r.service)
	if !ok {
		return r.unavailable(backup.Name)
	}
	f, _, err := source.Take(stream.Context())
	if err != nil {
		return refusal(err)
	}
	defer f.Close()
	_, err = io.Copy(chunksTo(stream), f)
	return err
}

// checkState keeps a state partition that is not mounted from being taken for one with no backups.
func (r recoveryServer) checkState() error {
	all, _ := r.api.Services.Statuses()
	if state, found := graph.Find(all, "state"); found && !state.State.Good() {
		return r.unavailable("state")
	}
	return nil
}

func (r recoveryServer) ListBackups(context.Context, *nodev1.ListBackupsRequest) (*nodev1.ListBackupsResponse, error) {
	if err := r.checkState(); err != nil {
		return nil, err
	}
	all, err := backupfile.ListAll(layout.Backups)
	reply := &nodev1.ListBackupsResponse{Keeps: true}
	for _, e := range all {
		b := &nodev1.Backup{Name: e.Name, Time: timestamppb.New(e.Time), SizeBytes: e.Size, Kept: valid(e.Kept)}
		reply.Backups = append(reply.Backups, b)
	}
	return reply, err
}

func findBackup(name string) (string, error) {
	path, err := backupfile.Find(layout.Backups, name)
	if errors.Is(err, fs.ErrNotExist) {
		return "", status.Errorf(codes.NotFound, `there is no backup %.200q; see "keelson backups list"`, name)
	}
	return path, err
}

func (r recoveryServer) FetchBackup(
	request *nodev1.FetchBackupRequest,
	stream nodev1.Recovery_FetchBackupServer,
) error {
	if err := r.checkState(); err != nil {
		return err
	}
	path, err := findBackup(request.GetName())
	if err != nil {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(chunksTo(stream), f)
	return err
}

func (r recoveryServer) DeleteBackup(
	_ context.Context, request *nodev1.DeleteBackupRequest,
) (*nodev1.DeleteBackupResponse, error) {
	path, err := findBackup(request.GetName())
	if err != nil {
		return nil, err
	}
	if err := os.Remove(path); err != nil {
		return nil, err
	}
	graph.Log(r.service).Info("deleted a backup", "name", request.GetName())
	return &nodev1.DeleteBackupResponse{}, atomicfile.SyncDir(filepath.Dir(path))
}

func (r recoveryServer) keeper() backup.Keeper { return backup.NewKeeper(r.api.Reaper, r.api.Release) }

// alone runs a refounding, unless one is under way.
func (r recoveryServer) alone(commit func() error) error {
	if !r.refounding.TryLock() {
		return errRefounding
	}
	defer r.refounding.Unlock()
	if _, err := os.Stat(layout.RecoveryPlan); err == nil {
		return errRefounding
	}
	return refusal(toStatus(commit()))
}

// settingsInForce does not wait for missing ones, which may be in the very etcd that needs a restore.
func (r recoveryServer) settingsInForce() (nodeconfig.Assignment, bool) {
	if holder, ok := r.api.Settings.Peek(r.service); ok {
		return holder.Current(), true
	}
	return nodeconfig.StandIn(r.service, r.api.Seed, r.api.BootInfo)
}

func (r recoveryServer) mountEtcd() error {
	var shelf *disks.Shelf
	if r.api.DiskKeys != nil {
		shelf = r.api.DiskKeys.Disks
	}
	return shelf.MountEtcd(r.service, r.self().MachineID)
}

func (r recoveryServer) Restore(stream nodev1.Recovery_RestoreServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	node, ok := r.api.Peers.Peek(r.service)
	inForce, settled := r.settingsInForce()
	switch {
	case first.GetBootId() != r.api.BootID:
		return invalid(reason.WrongBootID.New("the boot ID is not this node's, so nothing was changed"))
	case !ok:
		return r.unavailable("follower")
	case !settled:
		return r.unavailable("settings")
	}
	restore := recovery.Restore{
		Keeper:    r.keeper(),
		Identity:  r.self().Identity,
		Node:      node,
		Settings:  inForce,
		MountEtcd: r.mountEtcd,
		Admin:     r.caller(stream.Context()).Key,
		Force:     first.GetForce(),
	}
	for _, document := range first.GetRevocations() {
		list, err := revocation.Format.Decode(document)
		if err != nil {
			return withStatus(codes.InvalidArgument, err)
		}
		restore.Revocations = append(restore.Revocations, list)
	}
	if r.api.DiskKeys != nil {
		if restore.Has = r.api.DiskKeys.Keys.Status().Has; r.api.Slots.State() == nil || r.api.Slots.State().OnTrial {
			return refusal(reason.VersionOnTrial.New("an update may be on trial, and a reboot would end that"))
		}
	}
	file := &chunks{
		rest: first.GetChunk(),
		next: func() ([]byte, error) { m, err := stream.Recv(); return m.GetChunk(), err },
	}
	if err := r.alone(func() error { return restore.Commit(stream.Context(), file, first.GetFileKey()) }); err != nil {
		return err
	}
	defer r.api.Power.Ask(power.Reboot)
	return stream.SendAndClose(&nodev1.RestoreResponse{})
}

// RecoverQuorum gives the code CannotRecoverHere only to a refusal that says nothing about the other controllers.
// The CLI passes over a controller that answers with it, and stops at any other refusal.
func (r recoveryServer) RecoverQuorum(
	_ context.Context, request *nodev1.RecoverQuorumRequest,
) (*nodev1.RecoverQuorumResponse, error) {
	view, err := r.view()
	if err != nil {
		return nil, withReason(reason.CannotRecoverHere, err)
	}
	reply := &nodev1.RecoverQuorumResponse{Revision: r.api.EtcdRevision.Load()}
	for _, m := range view.Where(func(m *membership.Member) bool { return m.InEtcd() && m.Name != view.Self }) {
		reply.Unseated = append(reply.Unseated, m.Name)
	}
	err = r.alone(func() error {
		if err := view.CheckRecovery(); err != nil {
			return err
		}
		plan, err := r.planRecovery(view, reply.GetRevision())
		if err != nil {
			return withReason(reason.CannotRecoverHere, refusal(toStatus(err)))
		}
		if request.GetDryRun() {
			return nil
		}
		graph.Log(r.service).Warn("going on alone", "revision", reply.GetRevision(), "without", reply.GetUnseated())
		if err := plan.Commit(); err != nil {
			return err
		}
		return r.api.Services.Restart(identity.Name)
	})
	return reply, err
}

// planRecovery checks that this controller has what it takes to go on alone. It changes nothing.
func (r recoveryServer) planRecovery(view membership.View, revision int64) (recovery.Plan, error) {
	plan, err := recovery.FromOwnData(r.self().Identity, view, revision)
	if err != nil {
		return recovery.Plan{}, err
	}
	if revision == 0 { // etcd has not opened its data in this boot
		return recovery.Plan{}, r.unavailable(etcd.Name)
	}
	return plan, r.keeper().CheckRoom(layout.EtcdData)
}
