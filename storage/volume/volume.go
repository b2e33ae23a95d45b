// Package volume formats, unlocks and mounts the state and data partitions.
//
// Each is ext4 inside LUKS2, with a random passphrase. The passphrase lies in
// the header, as token 0:
//
//	{"type": "keelson-clear", "keyslots": ["0"], "version": 1, "passphrase": "..."}
//
// That protects nothing from whoever holds the disk. It does mean that sealing
// the passphrase, or destroying the data, is a change to the header alone.
package volume

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/process"
	"github.com/keelson-os/keelson/storage/disk"
)

// Mounted is a volume that is ready for use.
type Mounted struct {
	// Warning says how little the volume is protected, if so.
	Warning string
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
}

type token struct {
	Type       string   `json:"type"`
	Keyslots   []string `json:"keyslots"`
	Version    int      `json:"version"`
	Passphrase string   `json:"passphrase"`
}

const (
	tokenType    = "keelson-clear"
	tokenVersion = 1
)

// Service mounts the volume. It stays mounted when the service stops, since
// pods outlive services; PID 1 unmounts it when no process is left.
func (v Volume) Service(drivers *graph.Value[*modules.Index], booted *graph.Value[*disk.Disk], out *graph.Value[Mounted]) graph.Service {
	return graph.Service{Name: v.Name, Needs: graph.Keys(drivers, booted), Provides: graph.Keys(out), Run: func(ctx context.Context) error {
		mounted, err := mountinfo.Mounted(v.MountPoint)
		if err == nil && !mounted {
			err = errors.Join(drivers.Get(ctx).Load("dm_crypt", "xts", "ext4", "quota_v2"), v.mount(ctx, booted.Get(ctx)))
		}
		if err != nil {
			return err
		}
		for name, target := range v.Links {
			if err := os.Symlink(target, filepath.Join(v.MountPoint, name)); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
		out.Provide(ctx, Mounted{Warning: "the disks are encrypted, but their passphrases are not sealed to a TPM: whoever holds a disk can read it"})
		return nil
	}}
}

func (v Volume) mapping() string { return "keelson-" + v.Name }
func (v Volume) device() string  { return "/dev/mapper/" + v.mapping() }

func (v Volume) mount(ctx context.Context, d *disk.Disk) error {
	unformatted, err := d.Unformatted(v.Partition)
	if err != nil {
		return err
	}
	if _, err := os.Stat(v.device()); err == nil { // left by an attempt that failed
		if err := v.run(ctx, nil, "cryptsetup", "close", v.mapping()); err != nil {
			return err
		}
	}
	if unformatted {
		graph.Log(ctx).Info("formatting", "partition", d.Partition(v.Partition))
		if err = v.format(ctx, d.Partition(v.Partition)); err == nil {
			err = d.MarkFormatted(v.Partition)
		}
	} else {
		err = v.reopen(ctx, d.Partition(v.Partition))
	}
	if err != nil {
		return err
	}
	// Checksums make zeroed inode tables unnecessary, and zeroing them costs gigabytes of writes.
	options := "noinit_itable,errors=remount-ro"
	if v.Quotas {
		options += ",prjquota"
	}
	if err := unix.Mount(v.device(), v.MountPoint, "ext4", unix.MS_NOATIME, options); err != nil {
		return fmt.Errorf("mount %s at %s: %w", v.device(), v.MountPoint, err)
	}
	return nil
}

func (v Volume) format(ctx context.Context, partition string) error {
	t := token{tokenType, []string{"0"}, tokenVersion, rand.Text() + rand.Text()}
	encoded, err := json.Marshal(t)
	if err != nil {
		return err
	}
	// The passphrase is random, so stretching it would add nothing.
	if err := v.run(ctx, []byte(t.Passphrase), "cryptsetup", "luksFormat", "--batch-mode", "--type=luks2", "--key-file=-",
		"--cipher=aes-xts-plain64", "--key-size=512", "--sector-size=4096", "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000",
		"--luks2-keyslots-size=4m", "--offset=16384", "--label="+v.mapping(), partition); err != nil {
		return err
	}
	if err := v.run(ctx, encoded, "cryptsetup", "token", "import", "--token-id=0", partition); err != nil {
		return err
	}
	if err := v.unlock(ctx, partition, t); err != nil {
		return err
	}
	features := "metadata_csum"
	if v.Quotas {
		features += ",quota,project"
	}
	return v.run(ctx, nil, "mke2fs", "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-m", "1", "-L", v.mapping(),
		"-O", features, "-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard", v.device())
}

func (v Volume) reopen(ctx context.Context, partition string) error {
	encoded, err := v.Reaper.Run(ctx, nil, "cryptsetup", "token", "export", "--token-id=0", partition)
	if err != nil {
		return fmt.Errorf("read the key of %s, which is left as it is: %w", partition, err)
	}
	var t token
	if err := json.Unmarshal(encoded, &t); err != nil || t.Type != tokenType || t.Version != tokenVersion {
		return fmt.Errorf("%s is locked by %q version %d, which this release cannot open; it is left as it is", partition, t.Type, t.Version)
	}
	if err := v.unlock(ctx, partition, t); err != nil {
		return err
	}
	err = v.run(ctx, nil, "e2fsck", "-p", v.device())
	if exit, ok := errors.AsType[process.ExitError](err); ok && exit.ExitStatus() == 1 { // it repaired something
		graph.Log(ctx).Warn(err.Error())
		return nil
	}
	return err
}

func (v Volume) unlock(ctx context.Context, partition string, t token) error {
	return v.run(ctx, []byte(t.Passphrase), "cryptsetup", "open", "--key-file=-", "--allow-discards", partition, v.mapping())
}

func (v Volume) run(ctx context.Context, input []byte, name string, args ...string) error {
	out, err := v.Reaper.Run(ctx, input, name, args...)
	if len(out) > 0 {
		graph.Log(ctx).Info(string(out))
	}
	return err
}
