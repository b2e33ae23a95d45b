// Package volume formats, unlocks, checks and mounts partitions. Each is ext4 inside LUKS2, with the passphrase of
// package keyring.
package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/keyring"
	"github.com/keelson-os/keelson/storage/luks"
)

const mountFlags = unix.MS_NOATIME

// Mounted is a volume that is ready for use.
type Mounted struct {
	// Has says which protections are in force for it.
	Has config.Require
}

// A Volume is one encrypted filesystem. Its name is also its service's.
type Volume struct {
	Name       string
	Partition  int
	MountPoint string
	// Quotas turns on project quotas.
	Quotas bool
	// Links are symbolic links, by name, that the volume's top directory must have.
	Links  map[string]string
	Reaper *process.Reaper
	Keys   *keyring.Keyring
	// Checker is shared by all of the machine's volumes.
	Checker *Checker
}

// Service returns the service that mounts the state or the data partition. The volume stays mounted when the service
// stops, since pods outlive services; PID 1 unmounts it when no process is left.
// The data partition must come after the state partition, which holds its passphrase.
func (v Volume) Service(
	drivers *graph.Value[*modules.Index],
	booted *graph.Value[*disk.Disk],
	out *graph.Value[Mounted],
	after ...graph.Key,
) graph.Service {
	run := func(ctx context.Context) error {
		if err := drivers.Get(ctx).Load("dm_crypt", "xts", "ext4", "quota_v2"); err != nil {
			return err
		}
		if err := v.Mount(ctx, booted.Get(ctx)); err != nil {
			return err
		}
		if err := v.makeLinks(); err != nil {
			return err
		}
		out.Provide(ctx, Mounted{Has: v.Keys.Status().Has})
		return nil
	}
	description := "Mounts the data partition: images, pods, volumes and logs"
	if v.Partition == disk.State {
		description = "Unlocks and mounts the state partition: identity and etcd"
	}
	return graph.Service{
		Name:        v.Name,
		Description: description,
		Reason:      reason.SystemDiskFailed,
		Needs:       append(graph.Keys(drivers, booted), after...),
		Provides:    graph.Keys(out),
		Run:         run,
	}
}

func (v Volume) makeLinks() error {
	for name, target := range v.Links {
		err := os.Symlink(target, filepath.Join(v.MountPoint, name))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

func (v Volume) mapping() string { return "keelson-" + v.Name }
func (v Volume) device() string  { return "/dev/mapper/" + v.mapping() }

// Mount unlocks, checks and mounts the volume, and first formats it if the partition table says that it never was.
// It grows with its partition. Mount does nothing if the volume is mounted. Call it from a service.
func (v Volume) Mount(ctx context.Context, d *disk.Disk) error {
	mounted, err := mountinfo.Mounted(v.MountPoint)
	if err != nil {
		return err
	}
	if mounted {
		return nil
	}
	if err := v.Checker.Refusal(v.Name); err != nil { // its mapping stays open, for the repair
		return err
	}
	unformatted, err := d.Unformatted(v.Partition)
	if err != nil {
		return err
	}
	if err := v.Close(ctx); err != nil {
		return err
	}
	if err := v.decrypt(ctx, d, unformatted); err != nil {
		return err
	}
	if err := v.prepareFilesystem(ctx, d, unformatted); err != nil {
		return err
	}
	if err := unix.Mount(v.device(), v.MountPoint, "ext4", mountFlags, v.mountOptions()); err != nil {
		return fmt.Errorf("mount %s at %s: %w", v.device(), v.MountPoint, err)
	}
	v.grow(ctx)
	return nil
}

// decrypt opens the mapping. It gives a further disk its recovery token before anything is stored on it.
func (v Volume) decrypt(ctx context.Context, d *disk.Disk, unformatted bool) error {
	header := luks.Header{Device: d.Partition(v.Partition), Run: v.Reaper.Run}
	if unformatted {
		graph.Log(ctx).Info("formatting", "partition", header.Device)
	}
	if err := v.prepareHeader(ctx, header, unformatted); err != nil {
		return err
	}
	if err := header.Open(ctx, v.Keys.Passphrase(), v.mapping()); err != nil {
		return err
	}
	if v.Partition == disk.Further {
		return v.Keys.Share(ctx, header)
	}
	return nil
}

// prepareFilesystem checks the filesystem, or makes it. Only a whole one is recorded as formatted.
func (v Volume) prepareFilesystem(ctx context.Context, d *disk.Disk, unformatted bool) error {
	if !unformatted {
		return v.Checker.check(ctx, v.Name, v.device())
	}
	if err := v.makeFilesystem(ctx); err != nil {
		return err
	}
	return d.SetFormatted(v.Partition)
}

func (v Volume) mountOptions() string {
	// Checksums make zeroed inode tables unnecessary, and zeroing them costs gigabytes of writes.
	options := "noinit_itable,errors=remount-ro"
	if v.Quotas {
		// The last hundredth is reserved for a user that no pod can be. That leaves it to the system, whose processes
		// have CAP_SYS_RESOURCE.
		options += ",prjquota,resuid=4000000000"
	}
	return options
}

// IsOpen reports whether the volume is decrypted, be it mounted or not.
func (v Volume) IsOpen() bool {
	_, err := os.Stat(v.device())
	return err == nil
}

// Close removes the mapping that a failed attempt to mount has left, if there is one.
func (v Volume) Close(ctx context.Context) error {
	if !v.IsOpen() {
		return nil
	}
	if err := v.run(ctx, "cryptsetup", "close", v.mapping()); err != nil {
		return err
	}
	v.Checker.forget(v.Name)
	return nil
}

// prepareHeader leaves a header that the keyring's passphrase opens. For a locked state partition, it waits.
func (v Volume) prepareHeader(ctx context.Context, header luks.Header, unformatted bool) error {
	switch {
	case v.Partition == disk.State && unformatted:
		return v.Keys.Create(ctx, v.mapping())
	case v.Partition == disk.State:
		return v.Keys.Unlock(ctx, func(why error) {
			err := fmt.Errorf(`the disks are locked, until "keelson recover disk": %w`, why)
			graph.Trouble(ctx, reason.DisksLocked.Wrap(err))
		})
	case unformatted:
		return header.Format(ctx, v.Keys.Passphrase(), v.mapping())
	case v.Partition == disk.Further:
		return v.Keys.PrepareFurther(ctx, header)
	}
	return keyring.CheckHeader(ctx, header)
}

func (v Volume) makeFilesystem(ctx context.Context) error {
	features := "metadata_csum"
	if v.Quotas {
		features += ",quota,project"
	}
	return v.run(ctx, "mke2fs", "-q", "-F",
		"-t", "ext4",
		"-b", strconv.Itoa(blockSize),
		"-I", "256",
		"-m", "1",
		"-L", fmt.Sprintf("%.16s", v.mapping()),
		"-O", features,
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard",
		v.device(),
	)
}

func (v Volume) run(ctx context.Context, name string, args ...string) error {
	out, err := v.Reaper.Run(ctx, nil, name, args...)
	if len(out) > 0 {
		graph.Log(ctx).Info(string(out))
	}
	return err
}
