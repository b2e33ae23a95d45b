package nodeapi

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/backup/salvage"
	"github.com/keelson-os/keelson/services/node/disks"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/storage/volume"
)

var errNoDisk = refusal(reason.NoOwnDisks.New("this node runs in namespaces, and has no disks of its own"))

func (m machineServer) Unlock(ctx context.Context, request *nodev1.UnlockRequest) (*nodev1.UnlockResponse, error) {
	if m.api.DiskKeys == nil {
		return nil, errNoDisk
	}
	if err := m.api.DiskKeys.Keyring.Recover(ctx, request.GetPassphrase()); err != nil {
		return nil, refusal(err)
	}
	return &nodev1.UnlockResponse{Warning: valid(m.api.DiskKeys.Keyring.Status().Warning())}, nil
}

// machineIDForDisks returns the ID by which the node tells its own further disks from those of others.
func (m machineServer) machineIDForDisks() (string, error) {
	if m.api.DiskKeys == nil {
		return "", errNoDisk
	}
	self := m.self()
	if self == nil {
		return "", m.unavailable(identity.Name)
	}
	return self.MachineID, nil
}

// mounter returns the service that mounts the disk of that name, or "" if no such disk is configured.
func mounter(configured []config.Disk, name string) string {
	i := slices.IndexFunc(configured, func(disk config.Disk) bool { return disk.Name == name })
	switch {
	case i < 0:
		return ""
	case configured[i].Use == config.ForEtcd:
		return nodeconfig.EtcdDiskService
	default:
		return nodeconfig.DisksService
	}
}

// diskServicesToRetry returns those that have failed, and the named one if it warns of a disk that waits. No other
// may be restarted, since etcd's member stops with "etcd-disk".
func diskServicesToRetry(all []graph.Status, waiting string) []string {
	var names []string
	for _, name := range []string{stateService, dataService, nodeconfig.DisksService, nodeconfig.EtcdDiskService} {
		service, _ := graph.Find(all, name)
		if service.State == graph.Failed || name == waiting && service.Detail != "" {
			names = append(names, name)
		}
	}
	return names
}

// retryDisks has the services that mount disks look again, after a change to the named disk. The name may be "".
func (m machineServer) retryDisks(changed string) error {
	waiting := mounter(m.assignment().Disks, changed)
	for _, name := range diskServicesToRetry(m.statuses(), waiting) {
		if err := m.restartService(m.service, name, false); err != nil {
			const format = `the change is made, and takes effect with "keelson services restart %s", which failed: %s`
			return refusal(fmt.Errorf(format, name, status.Convert(err).Message()))
		}
	}
	return nil
}

func (m machineServer) ExamineDisk(
	ctx context.Context, request *nodev1.ExamineDiskRequest,
) (*nodev1.ExamineDiskResponse, error) {
	machineID, err := m.machineIDForDisks()
	if err != nil {
		return nil, err
	}
	found, wrapped, err := m.api.DiskKeys.Disks.Examine(ctx, machineID, request.GetDisk())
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

// AdoptDisk, WipeDisk and RepairDisk use the service's context, so that they go on if their caller hangs up.
func (m machineServer) AdoptDisk(
	_ context.Context, request *nodev1.AdoptDiskRequest,
) (*nodev1.AdoptDiskResponse, error) {
	machineID, err := m.machineIDForDisks()
	if err != nil {
		return nil, err
	}
	name, adoptErr := m.api.DiskKeys.Disks.Adopt(m.service, machineID, request.GetId(), request.GetPassphrase())
	if err := m.retryDisks(name); err != nil { // also if it was adopted, and then failed to mount
		return nil, err
	}
	if adoptErr != nil {
		return nil, refusal(adoptErr)
	}
	return &nodev1.AdoptDiskResponse{
		Configured: mounter(m.assignment().Disks, name) != "",
		EtcdData:   baseNames(disks.ExistingEtcd(disks.MountPoint(name))),
	}, nil
}

func (m machineServer) WipeDisk(_ context.Context, request *nodev1.WipeDiskRequest) (*nodev1.WipeDiskResponse, error) {
	machineID, err := m.machineIDForDisks()
	if err != nil {
		return nil, err
	}
	name, err := m.api.DiskKeys.Disks.Wipe(m.service, machineID, request.GetId())
	if err != nil {
		return nil, refusal(err)
	}
	return &nodev1.WipeDiskResponse{}, m.retryDisks(name)
}

func (m machineServer) RepairDisk(
	ctx context.Context, request *nodev1.RepairDiskRequest,
) (*nodev1.RepairDiskResponse, error) {
	if m.api.DiskKeys == nil {
		return nil, errNoDisk
	}
	checker, name := m.api.DiskKeys.Disks.Checker, request.GetFilesystem()
	if request.GetDryRun() {
		damage, err := checker.Examine(ctx, name)
		return &nodev1.RepairDiskResponse{Report: valid(damage)}, refusal(err)
	}
	undo := volume.Undo{Dir: layout.Repairs, Spare: backup.Spare}
	if name == "state" { // no other filesystem is mounted before this one
		undo = volume.Undo{Dir: layout.StateRepairs}
	}
	repairs, undoFile, err := checker.Repair(m.service, name, undo) // it refuses a name that is not a filesystem's
	if err != nil {
		return nil, refusal(err)
	}
	graph.Log(m.service).Warn(repairs, "repaired", name, "undo", undoFile)
	return &nodev1.RepairDiskResponse{Report: valid(repairs), UndoFile: undoFile}, m.retryDisks("")
}

func (m machineServer) BackUpDisk(request *nodev1.BackUpDiskRequest, stream nodev1.Machine_BackUpDiskServer) error {
	name := request.GetName()
	if err := config.CheckName(name); err != nil {
		return invalid(err)
	}
	dirs := disks.ExistingEtcd(disks.MountPoint(name))
	if len(dirs) == 0 {
		const format = `no mounted disk %s has etcd data set aside; "keelson disks adopt %[1]s" comes first`
		return status.Errorf(codes.NotFound, format, name)
	}
	dir, err := chooseDir(dirs, request.GetFolder())
	if err != nil {
		return invalid(err)
	}
	return refusal(salvage.Write(stream.Context(), m.archiver(), chunksTo(stream), dir))
}

// chooseDir returns the directory with that base name, or for "" the only one.
func chooseDir(dirs []string, wanted string) (string, error) {
	var chosen []string
	for _, dir := range dirs {
		if wanted == "" || wanted == filepath.Base(dir) {
			chosen = append(chosen, dir)
		}
	}
	if len(chosen) != 1 {
		return "", errors.New("name one of these with --from: " + strings.Join(baseNames(dirs), ", "))
	}
	return chosen[0], nil
}

func baseNames(paths []string) []string {
	var names []string
	for _, path := range paths {
		names = append(names, valid(filepath.Base(path)))
	}
	return names
}
