// Package custody ties a machine's disks to their owner, and unties them.
package custody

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
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/services/disks"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/nameplate"
	"github.com/keelson-os/keelson/services/settings"
	"github.com/keelson-os/keelson/storage/esp"
	"github.com/keelson-os/keelson/storage/keyring"
)

// Custody is one machine's.
type Custody struct {
	ESP   *esp.Partition
	Keys  *keyring.Keyring
	Disks *disks.Shelf

	mu    sync.Mutex
	reset bool
}

// read returns the zero plate where there is none, or one that cannot be used.
func (c *Custody) read() (plate nameplate.Plate, seeded bool, err error) {
	err = c.ESP.Read(func(dir string) error {
		_, missing := os.Stat(filepath.Join(dir, seed.FileName))
		seeded = !errors.Is(missing, fs.ErrNotExist)
		plate, _ = nameplate.Format.Load(filepath.Join(dir, nameplate.File))
		return nil
	})
	return plate, seeded, err
}

// write also erases the seed, whose secrets would lie there in the clear.
func (c *Custody) write(ctx context.Context, plate nameplate.Plate) error {
	return c.ESP.Write(ctx, func(dir string) error {
		if err := nameplate.Format.Save(filepath.Join(dir, nameplate.File), plate); err != nil {
			return err
		}
		path := filepath.Join(dir, seed.FileName)
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		return errors.Join(durable.Overwrite(path, make([]byte, info.Size())), os.Remove(path))
	})
}

// Nameplate is the service "nameplate", which needs no volume.
func (c *Custody) Nameplate(devices graph.Key, out *graph.Value[nameplate.Plate]) graph.Service {
	return graph.Service{Name: "nameplate", Needs: graph.Keys(devices), Provides: graph.Keys(out), Run: func(ctx context.Context) error {
		plate, _, err := c.read()
		if err == nil {
			out.Provide(ctx, plate)
		}
		return err
	}}
}

// Service is the service "custody". It lets the recovery key open the disks, keeps the nameplate true, and checks what the configuration requires.
func (c *Custody) Service(self *graph.Value[*identity.Identity], data graph.Key, wanted *graph.Value[settings.Custody]) graph.Service {
	return graph.Service{Name: settings.CustodyService, Needs: graph.Keys(self, data, wanted), Run: func(ctx context.Context) error {
		if err := c.keep(ctx, self.Get(ctx).Owner, wanted.Get(ctx).Network); err != nil {
			return err
		}
		if err := wanted.Get(ctx).Require.Check(c.Keys.Status().Has); err != nil {
			return err
		}
		graph.Ready(ctx)
		return nil
	}}
}

func (c *Custody) keep(ctx context.Context, owner seed.Owner, network config.Network) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reset {
		return nil
	}
	old, seeded, err := c.read()
	if err := errors.Join(err, c.Keys.Entrust(ctx, owner.RecoveryEncryption)); err != nil {
		return err
	}
	plate := nameplate.Plate{Owner: owner, Network: network, Medium: old.Medium}
	was, err1 := nameplate.Format.Encode(old)
	now, err2 := nameplate.Format.Encode(plate)
	if err := errors.Join(err1, err2); err != nil || !seeded && bytes.Equal(was, now) {
		return err
	}
	return c.write(ctx, plate)
}

// Reset destroys the keys of all the node's volumes. Its next boot is that of a machine with no seed.
// The nameplate goes last: until then the owner can ask again.
func (c *Custody) Reset(ctx context.Context, machineID string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reset = true
	if err := errors.Join(c.Disks.Erase(machineID), c.Disks.System.Destroy()); err != nil {
		return err
	}
	return c.write(ctx, nameplate.Plate{})
}
