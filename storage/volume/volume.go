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
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/kernel/modules"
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
	// Checker is the machine's one.
	Checker *Checker
}

// Service mounts the volume. It stays mounted when the service stops, since
// pods outlive services; PID 1 unmounts it when no process is left.
// Any but the state partition must come after that one, which holds its passphrase.
func (v Volume) Service(
	drivers *graph.Value[*modules.Index],
	booted *graph.Value[*disk.Disk],
	out *graph.Value[Mounted],
	after ...graph.Key,
) graph.Service {
	return graph.Service{
		Name:     v.Name,
		Needs:    append(graph.Keys(drivers, booted), after...),
		Provides: graph.Keys(out),
		Run: func(ctx context.Context) error {
			if err := drivers.Get(ctx).Load("dm_crypt", "xts", "ext4", "quota_v2"); err != nil {
				return err
			}
			if err := v.Mount(ctx, booted.Get(ctx)); err != nil {
				return err
			}
			for name, target := range v.Links {
				if err := os.Symlink(
					target,
					filepath.Join(v.MountPoint, name),
				); err != nil &&
					!errors.Is(err, fs.ErrExist) {
					return err
				}
			}
			out.Provide(ctx, Mounted{v.Keys.Status().Has})
			return nil
		},
	}
}

func (v Volume) mapping() string { return "keelson-" + v.Name }
func (v Volume) device() string  { return "/dev/mapper/" + v.mapping() }

// Mount does nothing if the volume is mounted. Call it from a service.
func (v Volume) Mount(ctx context.Context, d *disk.Disk) error {
	if mounted, err := mountinfo.Mounted(v.MountPoint); err != nil || mounted {
		return err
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
	header := luks.Header{Device: d.Partition(v.Partition), Run: v.Reaper.Run}
	if unformatted {
		graph.Log(ctx).Info("formatting", "partition", header.Device)
	}
	if err := v.prepare(ctx, header, unformatted); err != nil {
		return err
	}
	if err := header.Open(ctx, v.Keys.Passphrase(), v.mapping()); err != nil {
		return err
	}
	if v.Partition == disk.Further {
		if err := v.Keys.Share(ctx, header); err != nil {
			return err
		}
	}
	if !unformatted {
		err = v.Checker.check(ctx, v.Name, v.device())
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

// prepare leaves a header that the keyring's passphrase opens.
func (v Volume) prepare(ctx context.Context, header luks.Header, unformatted bool) error {
	switch {
	case v.Partition == disk.State && unformatted:
		return v.Keys.Create(ctx, v.mapping())
	case v.Partition == disk.State:
		return v.Keys.Unlock(ctx, func(why error) {
			graph.Trouble(ctx, errors.New(`the disks are locked, until "keelson recover disk": `+why.Error()))
		})
	case unformatted:
		return header.Format(ctx, v.Keys.Passphrase(), v.mapping())
	case v.Partition == disk.Further:
		return v.Keys.Receive(ctx, header)
	}
	return v.Keys.Admit(ctx, header)
}

func (v Volume) makeFilesystem(ctx context.Context) error {
	features := "metadata_csum"
	if v.Quotas {
		features += ",quota,project"
	}
	return v.run(
		ctx,
		"mke2fs",
		"-q",
		"-F",
		"-t",
		"ext4",
		"-b",
		"4096",
		"-I",
		"256",
		"-m",
		"1",
		"-L",
		fmt.Sprintf("%.16s", v.mapping()),
		"-O",
		features,
		"-E",
		"lazy_itable_init=1,lazy_journal_init=1,nodiscard",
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
