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
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// archiver makes backups from etcd data that is not in use.
func (s *server) archiver() backup.Archiver { return backup.NewArchiver(s.api.Reaper, s.api.Release) }

func (m machineServer) Snapshot(ctx context.Context, _ *nodev1.SnapshotRequest) (*nodev1.SnapshotResponse, error) {
	source, ok := m.api.Backups.Peek(m.service)
	if !ok {
		return nil, m.unavailable(backup.Name)
	}
	path, err := source.Keep(ctx, "upgrade")
	if err != nil {
		return nil, refusal(err)
	}
	return &nodev1.SnapshotResponse{Path: path}, nil
}

func (r recoveryServer) TakeBackup(_ *nodev1.TakeBackupRequest, stream nodev1.Recovery_TakeBackupServer) error {
	source, ok := r.api.Backups.Peek(r.service)
	if !ok {
		return r.unavailable(backup.Name)
	}
	file, _, err := source.Take(stream.Context())
	if err != nil {
		return refusal(err)
	}
	defer file.Close()
	_, err = io.Copy(chunksTo(stream), file)
	return err
}

// checkStateMounted keeps a state partition that is not mounted from being taken for one with no backups.
func (r recoveryServer) checkStateMounted() error {
	state, found := graph.Find(r.statuses(), stateService)
	if found && !state.State.Good() {
		return r.unavailable(stateService)
	}
	return nil
}

func (r recoveryServer) ListBackups(context.Context, *nodev1.ListBackupsRequest) (*nodev1.ListBackupsResponse, error) {
	if err := r.checkStateMounted(); err != nil {
		return nil, err
	}
	entries, err := backupfile.ListAll(layout.Backups)
	if err != nil {
		return nil, err
	}
	copies, err := backupfile.List(layout.BackupCopies)
	if err != nil {
		return nil, err
	}
	entries = append(entries, copies...)
	backupfile.Sort(entries)
	reply := &nodev1.ListBackupsResponse{Keeps: true}
	for _, entry := range entries {
		reply.Backups = append(reply.Backups, &nodev1.Backup{
			Name:      entry.Name,
			Time:      timestamppb.New(entry.Time),
			SizeBytes: entry.Size,
			Kept:      valid(entry.Kept),
		})
	}
	return reply, nil
}

func findBackup(name string) (path string, err error) {
	path, err = backupfile.Find(layout.Backups, name)
	if errors.Is(err, fs.ErrNotExist) {
		path, err = backupfile.Find(layout.BackupCopies, name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", status.Errorf(codes.NotFound, `there is no backup %.200q; see "keelson backups list"`, name)
	}
	return path, err
}

func (r recoveryServer) FetchBackup(
	request *nodev1.FetchBackupRequest, stream nodev1.Recovery_FetchBackupServer,
) error {
	if err := r.checkStateMounted(); err != nil {
		return err
	}
	path, err := findBackup(request.GetName())
	if err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(chunksTo(stream), file)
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
