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
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/backup"
	"github.com/keelson-os/keelson/services/backup/archive"
	"github.com/keelson-os/keelson/services/consensus"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/membership"
	"github.com/keelson-os/keelson/services/power"
	"github.com/keelson-os/keelson/services/refound"
)

// recovery serves backups, restores and the recovery from lost quorum.
type recovery struct {
	nodev1.UnimplementedRecoveryServer
	*server
}

var errRefounding = status.Error(codes.FailedPrecondition, "the node is being restored or recovered already")

func (r recovery) TakeBackup(_ *nodev1.TakeBackupRequest, stream nodev1.Recovery_TakeBackupServer) error {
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

func (r recovery) ListBackups(context.Context, *nodev1.ListBackupsRequest) (*nodev1.ListBackupsResponse, error) {
	all, err := archive.List(layout.Backups)
	reply := &nodev1.ListBackupsResponse{}
	for _, e := range all {
		reply.Backups = append(reply.Backups, &nodev1.Backup{Name: e.Name, Time: timestamppb.New(e.Time), SizeBytes: e.Size})
	}
	return reply, err
}

func (r recovery) FetchBackup(request *nodev1.FetchBackupRequest, stream nodev1.Recovery_FetchBackupServer) error {
	missing := status.Errorf(codes.NotFound, `there is no backup %.120q; see "keelson backups list"`, request.GetName())
	if _, ok := archive.Parse(request.GetName(), 0); !ok {
		return missing
	}
	f, err := os.Open(filepath.Join(layout.Backups, request.GetName()))
	if errors.Is(err, fs.ErrNotExist) {
		return missing
	} else if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(chunksTo(stream), f)
	return err
}

// alone runs a refounding, unless one is under way.
func (r recovery) alone(commit func() error) error {
	if !r.refounding.TryLock() {
		return errRefounding
	}
	defer r.refounding.Unlock()
	if _, err := os.Stat(layout.RefoundingPlan); err == nil {
		return errRefounding
	}
	return refusal(toStatus(commit()))
}

func (r recovery) Restore(stream nodev1.Recovery_RestoreServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	node, ok := r.api.Peers.Peek(r.service)
	holder, settled := r.api.Settings.Peek(r.service)
	switch {
	case first.GetBootId() != r.api.BootID:
		return status.Error(codes.InvalidArgument, "the boot ID is not this node's, so nothing was changed")
	case !ok || !settled:
		return r.unavailable("follower")
	}
	restore := refound.Restore{Reaper: r.api.Reaper, Release: r.api.Release, Identity: r.self().Identity, Node: node, Settings: holder.Current(),
		Admin: r.caller(stream.Context()).Key, Force: first.GetForce()}
	if r.api.Custody != nil {
		if restore.Has = r.api.Custody.Keys.Status().Has; r.api.Slots.State() == nil || r.api.Slots.State().OnTrial {
			return status.Error(codes.FailedPrecondition, "an update may be on trial, and a reboot would end that")
		}
	}
	file := &chunks{rest: first.GetChunk(), next: func() ([]byte, error) { m, err := stream.Recv(); return m.GetChunk(), err }}
	if err := r.alone(func() error { return restore.Commit(stream.Context(), file, first.GetFileKey()) }); err != nil {
		return err
	}
	defer r.api.Power.Ask(power.Reboot)
	return stream.SendAndClose(&nodev1.RestoreResponse{})
}

func (r recovery) RecoverQuorum(_ context.Context, request *nodev1.RecoverQuorumRequest) (*nodev1.RecoverQuorumResponse, error) {
	v, err := r.view()
	if err != nil {
		return nil, err
	}
	reply := &nodev1.RecoverQuorumResponse{Revision: r.api.EtcdRevision.Load()}
	for _, m := range v.Where(func(m *membership.Member) bool { return m.Seated() && m.Name != v.Self }) {
		reply.Unseated = append(reply.Unseated, m.Name)
	}
	return reply, r.alone(func() error {
		plan, err := refound.FromOwnData(v, reply.GetRevision())
		if err == nil && reply.GetRevision() == 0 { // its data has not been seen to open
			err = r.unavailable(consensus.Name)
		}
		if err != nil || request.GetDryRun() {
			return err
		}
		graph.Log(r.service).Warn("going on alone", "revision", reply.GetRevision(), "without", reply.GetUnseated())
		if err := plan.Commit(); err != nil {
			return err
		}
		return r.api.Services.Restart(identity.Name)
	})
}
