package controller

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

const (
	// diskTimeout is how long a further disk may take to appear before it counts as dead.
	diskTimeout      = time.Minute
	diskPollInterval = 5 * time.Second
)

// leaveEtcd gives up the data and the secrets of the node's former member of etcd. newID may be "".
func (h SecretsLoader) leaveEtcd(ctx context.Context, old identity.ControllerSecrets, newID string) error {
	// No cluster gives the first ID out a second time, so the list that names it is older than the secrets.
	if newID == identity.BootstrapEtcdID {
		return fmt.Errorf("%s is missing or out of date: this node has joined etcd again since; nothing was erased",
			layout.MemberList)
	}
	id := h.Identity.Get(ctx)
	graph.Trouble(ctx, reason.LeavingEtcd.New("this node has left etcd, and is saving its data as a backup"))
	mountErr := h.awaitDisk(ctx, id.MachineID)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := saveAndErase(ctx, "/", id, old, h.Archiver, mountErr); err != nil {
		return err
	}
	outcome := "its data is now a kept backup"
	if mountErr != nil {
		outcome = "its data stays on a disk that is not there (" + mountErr.Error() + ")"
	}
	graph.Log(ctx).Info("this node has left etcd; " + outcome + ", and the cluster's secrets are deleted")
	return nil
}

// awaitDisk mounts the further disk that holds etcd's data, and returns the last error if that never works.
func (h SecretsLoader) awaitDisk(ctx context.Context, machineID string) error {
	var err error
	for range retry.PollFor(ctx, diskPollInterval, diskTimeout) {
		err = h.MountEtcd(ctx, machineID)
		if err == nil {
			break
		}
	}
	return err
}

// saveAndErase saves etcd's data under the node's root directory as a backup, and then erases it. It erases the secrets
// last, so that after a power cut or a failure everything is done again.
//
// mountErr says why the further disk that holds the data is not there, or is nil. A dead disk must not keep the node
// from being rebuilt, so its data is left where it is, and only the keys that open the data are saved.
func saveAndErase(
	ctx context.Context,
	root string,
	id *identity.Identity,
	secrets identity.ControllerSecrets,
	archiver backup.Archiver,
	mountErr error,
) error {
	list, err := membership.ListFormat.Load(filepath.Join(root, layout.MemberList))
	if err != nil {
		return err
	}
	origin, err := etcd.Unsaved(filepath.Join(root, layout.RecoveryOrder), etcd.OriginOf(id, secrets.Secrets, list))
	if err != nil {
		return err
	}
	data := filepath.Join(root, layout.EtcdData)
	// Discard saves the leftovers too, but only if there is other data.
	if err := archiver.KeepLeftovers(ctx, data, *origin); err != nil {
		return etcd.NotSaved(err)
	}
	if mountErr != nil {
		if err := unlinkDeadDisk(ctx, data, *origin, archiver, mountErr); err != nil {
			return err
		}
	}
	if err := etcd.Discard(ctx, data, *origin, archiver.Keep); err != nil {
		return err
	}
	return eraseSecrets(root)
}

// unlinkDeadDisk saves the keys of the data on a further disk, and removes the link to it, if path is such a link.
func unlinkDeadDisk(
	ctx context.Context, path string, origin etcd.Origin, archiver backup.Archiver, mountErr error,
) error {
	link, err := os.Lstat(path)
	if isLink := err == nil && link.Mode().Type() == fs.ModeSymlink; !isLink {
		return nil
	}
	if err := archiver.KeepKeys(ctx, origin, link.ModTime(), mountErr); err != nil {
		return etcd.NotSaved(err)
	}
	return os.Remove(path)
}

func eraseSecrets(root string) error {
	for _, path := range []string{layout.RecoveryOrder, layout.PKICache, layout.EtcdCredentials} {
		if err := os.RemoveAll(filepath.Join(root, path)); err != nil {
			return err
		}
	}
	state := filepath.Join(root, layout.State)
	if err := atomicfile.SyncDir(state); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(root, layout.ControllerSecrets)); err != nil {
		return err
	}
	return atomicfile.SyncDir(state)
}
