// Package ownerkeys copies the owner's keys and the list of admins from the membership to where a node can still
// read them when its state partition is locked: its boot info and its disks' headers.
package ownerkeys

import (
	"context"
	"reflect"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/diskkeys"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

// Sync is the service "owner-keys".
type Sync struct {
	// DiskKeys is nil in namespaces, where only the identity has the owner's keys.
	DiskKeys *diskkeys.Keys

	Identity    *graph.Value[*identity.Identity]
	Recoverable graph.Key
	MemberCache *graph.Value[*membership.Cache]
}

// Service returns the service for the graph.
func (s Sync) Service() graph.Service {
	return graph.Service{
		Name:        "owner-keys",
		Description: "Keeps the owner's and admins' keys where a locked node sees them",
		Needs:       graph.Keys(s.Identity, s.Recoverable, s.MemberCache),
		Run:         s.run,
	}
}

// access says who may get into a node that cannot read its state.
type access struct {
	owner  seed.Owner
	admins []bootinfo.Admin
}

func (s Sync) run(ctx context.Context) error {
	id, err := identity.Load(layout.Identity) // an earlier run may have changed it
	if err != nil {
		return err
	}
	var saved access
	for view := range s.MemberCache.Get(ctx).Views(ctx) {
		wanted := access{owner: view.Owner(id.Owner), admins: currentAdmins(view.Users(id.Owner.Admin))}
		if view.HasNoList() || reflect.DeepEqual(wanted, saved) {
			continue
		}
		if err := s.save(ctx, id, wanted); err != nil {
			return err
		}
		saved = wanted
		graph.Log(ctx).Info("keeping the owner's keys", "serial", wanted.owner.Serial, "admins", names(wanted.admins))
		graph.Ready(ctx)
	}
	return nil
}

// save changes the identity before the disks, so that no power cut hands the disks back to a former key.
func (s Sync) save(ctx context.Context, id *identity.Identity, wanted access) error {
	if wanted.owner.Serial != id.Owner.Serial {
		setOwner := func(stored *identity.Identity) { stored.Owner = wanted.owner }
		if err := identity.Change(layout.Identity, setOwner); err != nil {
			return err
		}
		setOwner(id)
	}
	if s.DiskKeys == nil {
		return nil
	}
	return s.DiskKeys.SetOwner(ctx, id.MachineID, wanted.owner, wanted.admins)
}

// currentAdmins never returns nil, which in boot info means that no list has been stored yet.
func currentAdmins(users []membership.User) []bootinfo.Admin {
	admins := []bootinfo.Admin{}
	for _, user := range users {
		if user.Role == membership.Admin && !user.Revoked {
			admins = append(admins, bootinfo.Admin{Name: user.Name, ID: user.ID, Key: user.Key})
		}
	}
	return admins
}

func names(admins []bootinfo.Admin) []string {
	var all []string
	for _, admin := range admins {
		all = append(all, admin.Name)
	}
	return all
}
