package diskkeys

import (
	"context"
	"fmt"
	"reflect"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

// keepers are who may get into a node that cannot read its state.
type keepers struct {
	owner  seed.Owner
	admins []bootinfo.Admin
}

func (k keepers) names() (names []string) {
	for _, admin := range k.admins {
		names = append(names, admin.Name)
	}
	return names
}

// OwnerKeys is the service "owner-keys". It follows the owner's keys and the admins into the node's identity, its
// nameplate and its disks' headers.
func (c *Keys) OwnerKeys(
	self *graph.Value[*identity.Identity], recoverable graph.Key, book *graph.Value[*membership.Cache],
) graph.Service {
	run := func(ctx context.Context) error {
		id, err := identity.Load(layout.Identity) // an earlier run may have changed it
		if err != nil {
			return err
		}
		var kept keepers
		for v := range book.Get(ctx).Views(ctx) {
			now := keepers{v.Owner(id.Owner), adminsOf(v.Users(id.Owner.Admin))}
			if v.HasNoList() || reflect.DeepEqual(now, kept) {
				continue
			}
			// This comes first, so that no power cut hands the disks back to a former key.
			if now.owner.Serial != id.Owner.Serial {
				if err := identity.Change(
					layout.Identity,
					func(id *identity.Identity) { id.Owner = now.owner },
				); err != nil {
					return err
				}
				id.Owner = now.owner
			}
			if err := c.follow(ctx, id.MachineID, now); err != nil {
				return err
			}
			kept = now
			graph.Log(ctx).Info("keeping the owner's keys", "serial", now.owner.Serial, "admins", now.names())
			graph.Ready(ctx)
		}
		return nil
	}
	return graph.Service{Name: "owner-keys", Needs: graph.Keys(self, recoverable, book), Run: run}
}

func adminsOf(users []membership.User) []bootinfo.Admin {
	admins := []bootinfo.Admin{} // not nil, even if all are revoked
	for _, u := range users {
		if u.Role == membership.Admin && !u.Revoked {
			admins = append(admins, bootinfo.Admin{Name: u.Name, ID: u.ID, Key: u.Key})
		}
	}
	return admins
}

func (c *Keys) follow(ctx context.Context, machineID string, k keepers) error {
	if c == nil {
		return nil
	}
	// Neither waits for the other: each keeps somebody out, and the nameplate's disk may be the one that fails.
	plateErr := c.keep(ctx, func(plate *bootinfo.Info) {
		plate.SetOwner(k.owner)
		plate.Admins = k.admins
	})
	if err := c.replacePassphrase(ctx, machineID, k.owner.RecoveryEncryption); err != nil {
		return fmt.Errorf("give the disks a passphrase for the new recovery key: %w", err)
	}
	return plateErr
}

func (c *Keys) replacePassphrase(ctx context.Context, machineID string, recovery []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reset {
		return nil
	}
	if due, err := c.Keys.ReplacementDue(recovery); !due || err != nil {
		return err
	}
	return c.Disks.ReplacePassphrase(ctx, machineID, recovery, c.Say)
}
