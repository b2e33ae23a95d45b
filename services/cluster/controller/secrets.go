// Package controller keeps a controller's secrets for as long as it has a place in etcd.
package controller

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Holder is the service "seat".
// A new claim restarts it, and so all that uses the old seat has stopped when it runs.
type Holder struct {
	Keeper backup.Keeper
	// MountEtcd mounts the further disk that holds etcd's data, if one does.
	MountEtcd func(ctx context.Context, machineID string) error

	Claim             *graph.Value[membership.Claim]
	Identity          *graph.Value[*identity.Identity]
	Node              *graph.Value[*peerapi.Node]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
}

// Service returns the service.
func (h Holder) Service() graph.Service {
	return graph.Service{
		Name:     "seat",
		Needs:    graph.Keys(h.Claim, h.Identity),
		Watches:  graph.Keys(h.Node),
		Provides: graph.Keys(h.ControllerSecrets),
		Run:      h.run,
	}
}

func (h Holder) run(ctx context.Context) error {
	claim := string(h.Claim.Get(ctx))
	held, err := identity.ControllerSecretsFormat.Load(layout.ControllerSecrets)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil && held.ID != claim {
		if err := h.leave(ctx, held, claim); err != nil {
			return err
		}
		held = identity.ControllerSecrets{}
	}
	if claim == "" {
		h.ControllerSecrets.Decline(ctx, "this node is not a controller")
		return nil
	}
	if held.ID == "" {
		held, err = graph.Persist(ctx, func() (identity.ControllerSecrets, error) { return fetch(ctx, h.Node, claim) })
		if err != nil {
			return err
		}
	}
	h.ControllerSecrets.Provide(ctx, &held)
	return nil
}

func (h Holder) leave(ctx context.Context, held identity.ControllerSecrets, claim string) error {
	if claim == identity.BootstrapEtcdID { // which no cluster gives out a second time
		return fmt.Errorf("%s is missing or out of date: this node has had a later seat; nothing was erased",
			layout.MemberList)
	}
	id := h.Identity.Get(ctx)
	graph.Trouble(ctx, errors.New("this node has left etcd, and is saving its data as a backup"))
	unmounted := h.awaitDisk(ctx, id.MachineID)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := vacate(ctx, "/", id, held, h.Keeper, unmounted); err != nil {
		return err
	}
	outcome := "its data is now a kept backup"
	if unmounted != nil {
		outcome = "its data stays on a disk that is not there (" + unmounted.Error() + ")"
	}
	graph.Log(ctx).Info("this node has left etcd; " + outcome + ", and the cluster's secrets are deleted")
	return nil
}

// diskPatience is how long a disk may take to appear before it counts as dead.
const diskPatience = time.Minute

// awaitDisk returns why the further disk that holds etcd's data cannot be mounted, if it cannot.
func (h Holder) awaitDisk(ctx context.Context, machineID string) error {
	deadline := time.Now().Add(diskPatience)
	for {
		err := h.MountEtcd(ctx, machineID)
		if err == nil || time.Now().After(deadline) || !graph.Sleep(ctx, 5*time.Second) {
			return err
		}
	}
}

func fetch(ctx context.Context, node *graph.Value[*peerapi.Node], id string) (identity.ControllerSecrets, error) {
	n, err := node.Wait(ctx)
	if err != nil {
		return identity.ControllerSecrets{}, err
	}
	secrets, err := n.Secrets(ctx)
	if err != nil {
		return identity.ControllerSecrets{}, err
	}
	held := identity.ControllerSecrets{ID: id, Secrets: *secrets}
	return held, identity.ControllerSecretsFormat.Save(layout.ControllerSecrets, held)
}

// vacate removes the seat last, so that after a cut or a failure it is all done again. root is the node's.
//
// unmounted is why the further disk that holds the data is not there, or nil. A dead disk must not keep the node from
// being rebuilt. So the data is left where it is, and only the keys that open it are saved.
func vacate(
	ctx context.Context,
	root string,
	id *identity.Identity,
	held identity.ControllerSecrets,
	k backup.Keeper,
	unmounted error,
) error {
	at := func(path string) string { return filepath.Join(root, path) }
	roster, err := membership.ListFormat.Load(at(layout.MemberList))
	if err != nil {
		return err
	}
	origin, err := etcd.Unsaved(at(layout.RecoveryOrder), etcd.OriginOf(id, held.Secrets, roster))
	if err != nil {
		return err
	}
	if err := k.KeepLeftovers(ctx, at(layout.EtcdData), *origin); err != nil { // there may be no other data
		return fmt.Errorf("%s: %w", etcd.Unkept, err)
	}
	if link, err := os.Lstat(
		at(layout.EtcdData),
	); unmounted != nil && err == nil &&
		link.Mode().Type() == fs.ModeSymlink {
		if err := k.KeepKeys(ctx, *origin, link.ModTime(), unmounted); err != nil {
			return fmt.Errorf("%s: %w", etcd.Unkept, err)
		}
		if err := os.Remove(at(layout.EtcdData)); err != nil {
			return err
		}
	}
	if err := etcd.Discard(ctx, at(layout.EtcdData), *origin, k.Keep); err != nil {
		return err
	}
	for _, path := range []string{layout.RecoveryOrder, layout.PKICache, layout.EtcdCredentials} {
		if err := os.RemoveAll(at(path)); err != nil {
			return err
		}
	}
	if err := atomicfile.SyncDir(at(layout.State)); err != nil {
		return err
	}
	if err := os.Remove(at(layout.ControllerSecrets)); err != nil {
		return err
	}
	return atomicfile.SyncDir(at(layout.State))
}
