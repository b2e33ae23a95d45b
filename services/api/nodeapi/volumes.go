package nodeapi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"google.golang.org/grpc/codes"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/workload/reserved"
	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/volumedir"
)

// volumeDisks are the places where a machine has local volumes.
type volumeDisks struct {
	machineID string
	// data holds the data partition's volumes, and further the mount points of the other disks.
	data, further string
	inNamespaces  bool
	kubelet       config.Object
}

func (r recoveryServer) volumeDisks() (volumeDisks, error) {
	self := r.self()
	if self == nil {
		return volumeDisks{}, r.unavailable(identity.Name)
	}
	// A node stores nothing of a user's until the recovery key opens its disks.
	for _, name := range []string{dataService, tokenService} {
		service, _ := graph.Find(r.statuses(), name)
		if service.State != graph.Running && service.State != graph.Degraded {
			return volumeDisks{}, r.unavailable(name)
		}
	}
	disks := volumeDisks{
		machineID:    self.MachineID,
		data:         layout.Volumes,
		further:      layout.FurtherDisks,
		inNamespaces: r.api.InNamespaces,
		kubelet:      r.assignment().Kubernetes.Kubelet,
	}
	return disks, atomicfile.MkdirAll(disks.data, 0o700) // Kubernetes, which would make it, may not have run yet
}

func (r recoveryServer) ListVolumeDirectories(
	context.Context, *nodev1.ListVolumeDirectoriesRequest,
) (*nodev1.ListVolumeDirectoriesResponse, error) {
	disks, err := r.volumeDisks()
	if err != nil {
		return nil, err
	}
	return disks.list()
}

func (r recoveryServer) RestoreVolume(stream nodev1.Recovery_RestoreVolumeServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	disks, err := r.volumeDisks()
	if err != nil {
		return err
	}
	replaced, err := disks.restore(stream.Context(), first, stream.Recv)
	if err != nil {
		return err
	}
	log := graph.Log(r.service).With("volume", first.GetName())
	if replaced {
		log = log.With("replaced", first.GetReplacedName())
	}
	log.Info("restored a volume")
	return stream.SendAndClose(&nodev1.RestoreVolumeResponse{Replaced: replaced})
}

// dir returns a disk's directory of volumes. A further disk has it only while that is mounted.
func (v volumeDisks) dir(disk string) volumedir.Dir {
	path := v.data
	if disk != "" {
		path = filepath.Join(v.further, disk, filepath.Base(layout.Volumes))
	}
	reserve := func(total volumedir.Space) volumedir.Space { return v.reserve(disk, total) }
	return volumedir.Dir{Path: path, Quotas: !v.inNamespaces, Reserve: reserve}
}

// reserve keeps a restore a little short of where deleted claims' volumes would give way. Pods are evicted later still.
func (v volumeDisks) reserve(disk string, total volumedir.Space) volumedir.Space {
	bytes, files := reserved.GiveWayAt(disk, total.Bytes, total.Files, v.kubelet)
	bytes, files = bytes+total.Bytes/400, files+total.Files/400
	if v.inNamespaces { // The disk is the host's, of which a few percent can be far more than any volume.
		bytes, files = min(bytes, 1<<30), min(files, 1<<16)
	}
	return volumedir.Space{Bytes: bytes, Files: files}
}

func (v volumeDisks) list() (*nodev1.ListVolumeDirectoriesResponse, error) {
	further, err := os.ReadDir(v.further)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	names := []string{""}
	for _, entry := range further {
		if entry.IsDir() && config.CheckName(entry.Name()) == nil {
			names = append(names, entry.Name())
		}
	}
	reply := &nodev1.ListVolumeDirectoriesResponse{MachineId: v.machineID}
	for _, name := range names {
		disk, err := describeVolumeDisk(name, v.dir(name))
		if errors.Is(err, fs.ErrNotExist) && name != "" {
			continue
		}
		if err != nil {
			return nil, err
		}
		reply.Disks = append(reply.Disks, disk)
	}
	return reply, nil
}

func describeVolumeDisk(name string, dir volumedir.Dir) (*nodev1.VolumeDisk, error) {
	volumes, err := dir.List()
	if err != nil {
		return nil, err
	}
	room, err := dir.Room()
	if err != nil {
		return nil, err
	}
	disk := &nodev1.VolumeDisk{Name: name, RoomBytes: room.Bytes, RoomFiles: room.Files}
	for _, v := range volumes {
		disk.Directories = append(disk.Directories, &nodev1.VolumeDirectory{Name: valid(v.Name), Record: v.Record})
	}
	return disk, nil
}

func (v volumeDisks) restore(
	ctx context.Context, first *nodev1.RestoreVolumeRequest, receive func() (*nodev1.RestoreVolumeRequest, error),
) (replaced bool, err error) {
	if first.GetMachineId() != v.machineID {
		return false, refusal(fmt.Errorf("the volume is meant for another machine than this one, %s", v.machineID))
	}
	disk := first.GetDisk()
	if err := config.CheckName(disk); err != nil && disk != "" {
		return false, invalid(err)
	}
	dir := v.dir(disk)
	if _, err := os.Stat(dir.Path); errors.Is(err, fs.ErrNotExist) {
		return false, withStatus(codes.NotFound, fmt.Errorf("no disk %q for volumes is mounted", disk))
	}
	request := volumedir.Request{
		Name:           first.GetName(),
		Size:           first.GetSize(),
		Expected:       volumedir.Space{Bytes: first.GetDataBytes(), Files: first.GetFiles()},
		Record:         first.GetRecord(),
		ReplacedName:   first.GetReplacedName(),
		ReplacedRecord: first.GetReplacedRecord(),
	}
	tree := readMessages(first.GetChunk(), receive, (*nodev1.RestoreVolumeRequest).GetChunk)
	replaced, err = dir.Restore(ctx, request, tree)
	return replaced, restoreStatus(err)
}

func restoreStatus(err error) error {
	switch {
	case errors.Is(err, volumedir.ErrExists):
		return withStatus(codes.AlreadyExists, err)
	case errors.Is(err, volumedir.ErrNoRoom):
		return withStatus(codes.ResourceExhausted, reason.NoRoomForVolume.Wrap(err))
	case errors.Is(err, volumedir.ErrInvalid), errors.Is(err, filetree.ErrMalformed),
		errors.Is(err, filetree.ErrTruncated):
		return invalid(err)
	default:
		return err
	}
}
