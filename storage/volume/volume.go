// Package volume formats, unlocks and mounts partitions. Each is ext4 inside LUKS2, with the passphrase of package keyring.
package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/process"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/keyring"
	"github.com/keelson-os/keelson/storage/luks"
)

// Mounted is a volume that is ready for use.
type Mounted struct {
	// Has is what protects it.
	Has config.Require
}

// A Volume is one encrypted filesystem. Its name is also its service's.
type Volume struct {
	Name       string
	Partition  int
	MountPoint string
	// Quotas turns on project quotas.
	Quotas bool
	// Links are symbolic links, by name, that the volume's top folder must have.
	Links  map[string]string
	Reaper *process.Reaper
	Keys   *keyring.Keyring
}

// Service mounts the volume. It stays mounted when the service stops, since
// pods outlive services; PID 1 unmounts it when no process is left.
// Any but the state partition must come after that one, which holds its passphrase.
func (v Volume) Service(drivers *graph.Value[*modules.Index], booted *graph.Value[*disk.Disk], out *graph.Value[Mounted], after ...graph.Key) graph.Service {
	return graph.Service{Name: v.Name, Needs: append(graph.Keys(drivers, booted), after...), Provides: graph.Keys(out), Run: func(ctx context.Context) error {
		if err := errors.Join(drivers.Get(ctx).Load("dm_crypt", "xts", "ext4", "quota_v2"), v.Mount(ctx, booted.Get(ctx))); err != nil {
			return err
		}
		for name, target := range v.Links {
			if err := os.Symlink(target, filepath.Join(v.MountPoint, name)); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
		out.Provide(ctx, Mounted{v.Keys.Status().Has})
		return nil
	}}
}

func (v Volume) mapping() string { return "keelson-" + v.Name }
func (v Volume) device() string  { return "/dev/mapper/" + v.mapping() }

// Mount does nothing if the volume is mounted. Call it from a service.
func (v Volume) Mount(ctx context.Context, d *disk.Disk) error {
	if mounted, err := mountinfo.Mounted(v.MountPoint); err != nil || mounted {
		return err
	}
	unformatted, err := d.Unformatted(v.Partition)
	if err != nil {
		return err
	}
	if _, err := os.Stat(v.device()); err == nil { // left by an attempt that failed
		if err := v.run(ctx, "cryptsetup", "close", v.mapping()); err != nil {
			return err
		}
	}
	header := luks.Header{Device: d.Partition(v.Partition), Run: v.Reaper.Run}
	if unformatted {
		graph.Log(ctx).Info("formatting", "partition", header.Device)
	}
	if err := v.prepare(ctx, d, header, unformatted); err != nil {
		return err
	}
	if err := header.Open(ctx, v.Keys.Passphrase(), v.mapping()); err != nil {
		return err
	}
	if !unformatted {
		err = v.check(ctx)
	} else if err = v.makeFilesystem(ctx); err == nil {
		err = d.MarkFormatted(v.Partition)
	}
	if err != nil {
		return err
	}
	// Checksums make zeroed inode tables unnecessary, and zeroing them costs gigabytes of writes.
	options := "noinit_itable,errors=remount-ro"
	if v.Quotas {
		// The last hundredth goes to a user that no pod can be, and so only to the system, whose processes have CAP_SYS_RESOURCE.
		options += ",prjquota,resuid=4000000000"
	}
	if err := unix.Mount(v.device(), v.MountPoint, "ext4", unix.MS_NOATIME, options); err != nil {
		return fmt.Errorf("mount %s at %s: %w", v.device(), v.MountPoint, err)
	}
	return nil
}

// prepare leaves a header that the keyring's passphrase opens.
func (v Volume) prepare(ctx context.Context, d *disk.Disk, header luks.Header, unformatted bool) error {
	switch {
	case v.Partition == disk.State && unformatted:
		alone, err := d.Unformatted(disk.Data)
		if err != nil {
			return err
		}
		return v.Keys.Create(ctx, v.mapping(), alone)
	case v.Partition == disk.State:
		return v.Keys.Unlock(ctx, func(why error) {
			graph.Trouble(ctx, `the disks are locked, until "keelson recover disk": `+why.Error())
		})
	case unformatted:
		return header.Format(ctx, v.Keys.Passphrase(), v.mapping())
	}
	return v.Keys.Admit(ctx, header)
}

func (v Volume) makeFilesystem(ctx context.Context) error {
	features := "metadata_csum"
	if v.Quotas {
		features += ",quota,project"
	}
	return v.run(ctx, "mke2fs", "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-m", "1", "-L", fmt.Sprintf("%.16s", v.mapping()),
		"-O", features, "-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard", v.device())
}

// e2fsck's exit statuses.
const repaired, needsConsent = 1, 4

// check agrees to every repair, since nobody is there to be asked. What is cut loose goes to lost+found.
func (v Volume) check(ctx context.Context) error {
	err := v.run(ctx, "e2fsck", "-p", v.device())
	if exit, ok := errors.AsType[process.ExitError](err); ok && exit.ExitStatus() == needsConsent {
		graph.Log(ctx).Warn(err.Error())
		graph.Describe(ctx, "it was damaged, and has been repaired; files may be missing")
		err = v.run(ctx, "e2fsck", "-f", "-y", v.device())
	}
	if exit, ok := errors.AsType[process.ExitError](err); ok && exit.ExitStatus() == repaired {
		graph.Log(ctx).Warn(err.Error())
		return nil
	}
	return err
}

func (v Volume) run(ctx context.Context, name string, args ...string) error {
	out, err := v.Reaper.Run(ctx, nil, name, args...)
	if len(out) > 0 {
		graph.Log(ctx).Info(string(out))
	}
	return err
}
