// Package diskkeys ties a machine's disks to their owner, and unties them in a reset.
//
// It lets the owner's recovery key open the disks, and maintains the boot info, by which a node knows its owner while
// its disks are locked.
package diskkeys

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/node/disks"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/storage/bootinfo"
	"github.com/keelson-os/keelson/storage/esp"
	"github.com/keelson-os/keelson/storage/keyring"
)

// Keys looks after one machine's disk keys and boot info. It is nil on a node in namespaces, which has neither.
type Keys struct {
	ESP     *esp.Partition
	Keyring *keyring.Keyring
	Disks   *disks.Set
	// Say tells the console of each step in replacing the disks' passphrase.
	Say func(string)

	mu sync.Mutex
	// reset says that the node has been reset. Nothing of its former owner may be written after that.
	reset bool
}

// readBootInfo returns the zero info where there is none, or none that can be used. It also reports whether the seed is
// still on the EFI system partition.
func (k *Keys) readBootInfo() (info bootinfo.Info, hasSeed bool, err error) {
	err = k.ESP.Read(func(dir string) error {
		_, statErr := os.Stat(filepath.Join(dir, seed.FileName))
		hasSeed = !errors.Is(statErr, fs.ErrNotExist)
		info, _ = bootinfo.Format.Load(filepath.Join(dir, bootinfo.File))
		return nil
	})
	return info, hasSeed, err
}

// writeBootInfo also erases the seed, whose secrets would otherwise lie there in the clear.
func (k *Keys) writeBootInfo(ctx context.Context, info bootinfo.Info) error {
	return k.ESP.Write(ctx, func(dir string) error {
		if err := saveBootInfo(filepath.Join(dir, bootinfo.File), info); err != nil {
			return err
		}
		return eraseSeed(filepath.Join(dir, seed.FileName))
	})
}

// saveBootInfo keeps the stored note of which installer image installed the node, unless the new info has no owner.
//
// That note is all that stops an installer image with --reinstall that was left plugged in. So a file that could not be
// read, or that a newer release wrote, is not replaced. One that is missing or damaged is.
func saveBootInfo(path string, info bootinfo.Info) error {
	if info.Owner.Image == nil {
		return bootinfo.Format.Save(path, info)
	}
	old, err := bootinfo.Format.Load(path)
	_, isFileError := errors.AsType[*fs.PathError](err)
	unreadable := isFileError && !errors.Is(err, fs.ErrNotExist)
	if unreadable || errors.Is(err, atomicfile.ErrNewer) {
		return err
	}
	info.InstallerImage = old.InstallerImage
	return bootinfo.Format.Save(path, info)
}

// eraseSeed removes the file only once its content is gone, since nothing could overwrite that afterwards.
func eraseSeed(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := atomicfile.Overwrite(path, make([]byte, info.Size())); err != nil {
		return err
	}
	return os.Remove(path)
}

// BootInfo returns the service "nameplate", which reads the boot info. It needs no volume.
func (k *Keys) BootInfo(devices graph.Key, out *graph.Value[bootinfo.Info]) graph.Service {
	run := func(ctx context.Context) error {
		info, _, err := k.readBootInfo()
		if err != nil {
			return err
		}
		out.Provide(ctx, info)
		return nil
	}
	return graph.Service{
		Name:        "nameplate",
		Description: "Reads the owner's keys and network settings for early boot",
		Needs:       graph.Keys(devices),
		Provides:    graph.Keys(out),
		Run:         run,
	}
}

// Service returns the service "custody". It keeps the network settings in the boot info up to date, and checks that
// the machine has the protections that the configuration requires. A node in namespaces has none of them.
func (k *Keys) Service(
	self *graph.Value[*identity.Identity],
	recoverable *graph.Value[Recoverable],
	wanted *graph.Value[nodeconfig.DiskKeys],
) graph.Service {
	run := func(ctx context.Context) error {
		var has config.Require
		if k != nil {
			if err := k.setNetwork(ctx, wanted.Get(ctx).Network, self.Get(ctx).Owner); err != nil {
				return err
			}
			has = k.Keyring.Status().Has
		}
		if err := wanted.Get(ctx).Require.Check(has); err != nil {
			return reason.RequirementNotMet.Wrap(err)
		}
		graph.Ready(ctx)
		return nil
	}
	return graph.Service{
		Name:        nodeconfig.DiskKeysService,
		Description: "Saves the boot info, and checks for a TPM and Secure Boot",
		Needs:       graph.Keys(self, recoverable, wanted),
		Run:         run,
	}
}

// setNetwork also records the node's first owner, until [Keys.SetOwner] has recorded the cluster's.
func (k *Keys) setNetwork(ctx context.Context, network config.Network, firstOwner seed.Owner) error {
	return k.updateBootInfo(ctx, func(info *bootinfo.Info) {
		info.Network = network
		if info.Admins == nil {
			info.SetOwner(firstOwner)
		}
	})
}

// updateBootInfo edits the boot info. It writes only if that has changed it, or if the seed has yet to be erased.
func (k *Keys) updateBootInfo(ctx context.Context, edit func(*bootinfo.Info)) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.reset {
		return nil
	}
	old, hasSeed, err := k.readBootInfo()
	if err != nil {
		return err
	}
	info := old
	edit(&info)
	before, err := bootinfo.Format.Encode(old)
	if err != nil {
		return err
	}
	after, err := bootinfo.Format.Encode(info)
	if err != nil {
		return err
	}
	if !hasSeed && bytes.Equal(before, after) {
		return nil
	}
	return k.writeBootInfo(ctx, info)
}

// Reset destroys the keys of all the node's volumes. Its next boot is that of a machine with no seed. The boot info
// goes last, so that until then the owner can ask again. It describes the further disks that it leaves.
func (k *Keys) Reset(ctx context.Context, machineID string) (left []string, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// Further disks go first: they open without the system disk, and only a node that has its state can tell which
	// are its own.
	left, err = k.Disks.Erase(machineID)
	if err != nil {
		return nil, err
	}
	k.reset = true
	if err := k.Disks.System.Destroy(); err != nil {
		return nil, err
	}
	return left, k.writeBootInfo(ctx, bootinfo.Info{})
}
