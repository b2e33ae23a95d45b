// Package diskkeys ties a machine's disks to their owner, and unties them.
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

// Keys is one machine's.
type Keys struct {
	ESP   *esp.Partition
	Keys  *keyring.Keyring
	Disks *disks.Shelf
	// Say tells the console of each step in replacing the disks' passphrase.
	Say func(string)

	mu    sync.Mutex
	reset bool
}

// read returns the zero plate where there is none, or one that cannot be used.
func (c *Keys) read() (plate bootinfo.Info, seeded bool, err error) {
	err = c.ESP.Read(func(dir string) error {
		_, missing := os.Stat(filepath.Join(dir, seed.FileName))
		seeded = !errors.Is(missing, fs.ErrNotExist)
		plate, _ = bootinfo.Format.Load(filepath.Join(dir, bootinfo.File))
		return nil
	})
	return plate, seeded, err
}

// write also erases the seed, whose secrets would lie there in the clear.
func (c *Keys) write(ctx context.Context, plate bootinfo.Info) error {
	return c.ESP.Write(ctx, func(dir string) error {
		if err := savePlate(filepath.Join(dir, bootinfo.File), plate); err != nil {
			return err
		}
		return eraseSeed(filepath.Join(dir, seed.FileName))
	})
}

// savePlate keeps the note of the medium that installed the node, unless the plate has no owner. That note is all
// that stops a medium with --reinstall that was left in, so a plate that could not be read is not replaced.
func savePlate(path string, plate bootinfo.Info) error {
	if plate.Owner.Image != nil {
		old, err := bootinfo.Format.Load(path)
		_, unread := errors.AsType[*fs.PathError](err)
		if unread && !errors.Is(err, fs.ErrNotExist) || errors.Is(err, atomicfile.ErrNewer) {
			return err
		}
		plate.InstallerImage = old.InstallerImage
	}
	return bootinfo.Format.Save(path, plate)
}

// eraseSeed removes the file only once its content is gone, since nothing could overwrite that afterwards.
func eraseSeed(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := atomicfile.Overwrite(path, make([]byte, info.Size())); err != nil {
		return err
	}
	return os.Remove(path)
}

// BootInfo is the service "nameplate", which needs no volume.
func (c *Keys) BootInfo(devices graph.Key, out *graph.Value[bootinfo.Info]) graph.Service {
	return graph.Service{
		Name:     "nameplate",
		Needs:    graph.Keys(devices),
		Provides: graph.Keys(out),
		Run: func(ctx context.Context) error {
			plate, _, err := c.read()
			if err == nil {
				out.Provide(ctx, plate)
			}
			return err
		},
	}
}

// Service is the service "custody". It keeps the nameplate's network settings true, and checks what the configuration requires.
// A node in namespaces has no custody, and nothing of what can be required.
func (c *Keys) Service(
	self *graph.Value[*identity.Identity],
	recoverable *graph.Value[Recoverable],
	wanted *graph.Value[nodeconfig.DiskKeys],
) graph.Service {
	needs := graph.Keys(self, recoverable, wanted)
	return graph.Service{Name: nodeconfig.DiskKeysService, Needs: needs, Run: func(ctx context.Context) error {
		var has config.Require
		if c != nil {
			err := c.keep(ctx, func(plate *bootinfo.Info) {
				if plate.Network = wanted.Get(ctx).Network; plate.Admins == nil { // or else "owner-keys" knows better
					plate.SetOwner(self.Get(ctx).Owner)
				}
			})
			if err != nil {
				return err
			}
			has = c.Keys.Status().Has
		}
		if err := wanted.Get(ctx).Require.Check(has); err != nil {
			return err
		}
		graph.Ready(ctx)
		return nil
	}}
}

// keep edits the nameplate, and writes it if that has changed it.
func (c *Keys) keep(ctx context.Context, edit func(*bootinfo.Info)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reset {
		return nil
	}
	old, seeded, err := c.read()
	if err != nil {
		return err
	}
	plate := old
	edit(&plate)
	was, err := bootinfo.Format.Encode(old)
	if err != nil {
		return err
	}
	now, err := bootinfo.Format.Encode(plate)
	if err != nil || !seeded && bytes.Equal(was, now) {
		return err
	}
	return c.write(ctx, plate)
}

// Reset destroys the keys of all the node's volumes. Its next boot is that of a machine with no seed.
// The nameplate goes last: until then the owner can ask again. left describes the further disks that stay.
func (c *Keys) Reset(ctx context.Context, machineID string) (left []string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A further disk opens without the system disk, and only a node that has its state can tell which are its own.
	if left, err = c.Disks.Erase(machineID); err != nil {
		return nil, err
	}
	c.reset = true
	if err := c.Disks.System.Destroy(); err != nil {
		return nil, err
	}
	return left, c.write(ctx, bootinfo.Info{})
}
