package nodeapi

import (
	"context"
	"path/filepath"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/backup/salvage"
	"github.com/keelson-os/keelson/services/node/disks"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/storage/volume"
)

// mounter returns the service that mounts the disk of that name, or "" if the configuration has no such disk.
func (m machine) mounter(name string) string {
	holder, ok := m.api.Settings.Peek(m.service)
	if !ok {
		return ""
	}
	for _, d := range holder.Current().Disks {
		if d.Name == name && d.Use == config.ForEtcd {
			return nodeconfig.EtcdDiskService
		} else if d.Name == name {
			return nodeconfig.DisksService
		}
	}
	return ""
}

// retryDisks restarts the services for disks that have failed, and the named one if it warns of a disk that waits.
// No other is restarted, since etcd's member stops with "etcd-disk".
func (m machine) retryDisks(waiting string) error {
	all, _ := m.api.Services.Statuses()
	for _, name := range []string{"state", "data", nodeconfig.DisksService, nodeconfig.EtcdDiskService} {
		if s, _ := graph.Find(all, name); s.State == graph.Failed || name == waiting && s.Detail != "" {
			if err := m.api.Services.Restart(name); err != nil {
				return err
			}
		}
	}
	return nil
}

// shelf returns the further disks, and the ID by which the node knows its own.
func (m machine) shelf() (*disks.Shelf, string, error) {
	if m.api.DiskKeys == nil {
		return nil, "", errNoDisk
	}
	self := m.self()
	if self == nil {
		return nil, "", m.unavailable(identity.Name)
	}
	return m.api.DiskKeys.Disks, self.MachineID, nil
}

func (m machine) ExamineDisk(ctx context.Context, r *nodev1.ExamineDiskRequest) (*nodev1.ExamineDiskResponse, error) {
	shelf, machineID, err := m.shelf()
	if err != nil {
		return nil, err
	}
	found, wrapped, err := shelf.Examine(ctx, machineID, r.GetDisk())
	if err != nil {
		return nil, refusal(err)
	}
	return &nodev1.ExamineDiskResponse{
		Id:                found.ID(),
		Description:       valid(found.String()),
		Name:              valid(found.Mark.Name),
		Own:               found.Own,
		WrappedPassphrase: wrapped,
	}, nil
}

// AdoptDisk, like the two calls after it, goes on if its caller hangs up.
func (m machine) AdoptDisk(_ context.Context, r *nodev1.AdoptDiskRequest) (*nodev1.AdoptDiskResponse, error) {
	shelf, machineID, err := m.shelf()
	if err != nil {
		return nil, err
	}
	name, adoptErr := shelf.Adopt(m.service, machineID, r.GetId(), r.GetPassphrase())
	if err := m.retryDisks(m.mounter(name)); err != nil { // also if it was adopted, and then failed to mount
		return nil, err
	}
	if adoptErr != nil {
		return nil, refusal(adoptErr)
	}
	reply := &nodev1.AdoptDiskResponse{Configured: m.mounter(name) != ""}
	for _, folder := range disks.ExistingEtcd(disks.MountPoint(name)) {
		reply.EtcdData = append(reply.EtcdData, valid(filepath.Base(folder)))
	}
	return reply, nil
}

func (m machine) WipeDisk(_ context.Context, r *nodev1.WipeDiskRequest) (*nodev1.WipeDiskResponse, error) {
	shelf, machineID, err := m.shelf()
	if err != nil {
		return nil, err
	}
	name, err := shelf.Wipe(m.service, machineID, r.GetId())
	if err != nil {
		return nil, refusal(err)
	}
	return &nodev1.WipeDiskResponse{}, m.retryDisks(m.mounter(name))
}

func (m machine) RepairDisk(ctx context.Context, r *nodev1.RepairDiskRequest) (*nodev1.RepairDiskResponse, error) {
	if m.api.DiskKeys == nil {
		return nil, errNoDisk
	}
	checker, name := m.api.DiskKeys.Disks.Checker, r.GetFilesystem()
	if r.GetDryRun() {
		report, err := checker.Examine(ctx, name)
		return &nodev1.RepairDiskResponse{Report: valid(report)}, refusal(err)
	}
	place := volume.Undo{Dir: layout.Repairs, Spare: backup.Spare}
	if name == "state" { // nothing else is mounted before it
		place = volume.Undo{Dir: layout.StateRepairs}
	}
	report, undo, err := checker.Repair(m.service, name, place) // it refuses a name that is not a filesystem's
	if err != nil {
		return nil, refusal(err)
	}
	graph.Log(m.service).Warn(report, "repaired", name, "undo", undo)
	return &nodev1.RepairDiskResponse{Report: valid(report), UndoFile: undo}, m.retryDisks("")
}

func (m machine) BackUpDisk(r *nodev1.BackUpDiskRequest, stream nodev1.Machine_BackUpDiskServer) error {
	if err := config.CheckName(r.GetName()); err != nil {
		return withStatus(codes.InvalidArgument, err)
	}
	var names, chosen []string
	for _, folder := range disks.ExistingEtcd(disks.MountPoint(r.GetName())) {
		names = append(names, valid(filepath.Base(folder)))
		if r.GetFolder() == "" || r.GetFolder() == filepath.Base(folder) {
			chosen = append(chosen, folder)
		}
	}
	if len(names) == 0 {
		return status.Errorf(codes.NotFound,
			`no mounted disk %s has etcd data set aside; "keelson disks adopt %[1]s" comes first`, r.GetName())
	}
	if len(chosen) != 1 {
		return status.Error(codes.InvalidArgument, "name one of these with --from: "+strings.Join(names, ", "))
	}
	keeper := backup.NewKeeper(m.api.Reaper, m.api.Release)
	return refusal(salvage.Write(stream.Context(), keeper, chunksTo(stream), chosen[0]))
}
