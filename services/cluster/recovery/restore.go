package recovery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"filippo.io/age"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// A Restore makes this node the only controller of the cluster in a backup.
type Restore struct {
	Archiver backup.Archiver
	Identity *identity.Identity
	Node     *peerapi.Node
	// Settings are the node's present ones.
	Settings nodeconfig.Assignment
	// Has says which of the things that a configuration may require this machine has.
	Has config.Require
	// MountEtcd mounts the further disk that holds etcd's data, if one does.
	MountEtcd func() error
	// Admin is the public key of the user who asks, and who is an admin afterwards.
	Admin []byte
	// Revocations are the lists that this user holds. Those of other clusters are ignored.
	Revocations []revocation.List
	// Force goes ahead even if other controllers run.
	Force bool
}

// Commit reads a backup, checks it, and commits the plan for it. If a check fails, nothing has changed.
// The node must reboot afterwards.
func (r Restore) Commit(ctx context.Context, file io.Reader, fileKey []byte) error {
	in, err := backupfile.NewReader(file)
	if err != nil {
		return err
	}
	if err := in.Restorable(); err != nil {
		return err
	}
	if err := checkRelease(in.Release, r.Archiver.Release); err != nil {
		return err
	}
	snapshot, err := atomicfile.Nameless(layout.State)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	contents, err := decrypt(in, fileKey, snapshot)
	if err != nil {
		return err
	}
	p, err := r.plan(in.Header, contents)
	if err != nil {
		return err
	}
	if err := r.check(ctx, contents, snapshot); err != nil {
		return err
	}
	if err := r.provideForOldData(ctx, &p, contents.Secrets); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := os.RemoveAll(p.Order.Snapshot); err != nil { // An earlier try may have failed before its commit.
		return err
	}
	if err := atomicfile.Name(snapshot, p.Order.Snapshot); err != nil {
		return err
	}
	return p.Commit()
}

// checkRelease allows a backup that this release stores in the same way, or from which it is a valid upgrade.
func checkRelease(taken, own release.Release) error {
	if taken.KubernetesVersion == own.KubernetesVersion && taken.Stored == own.Stored {
		return nil
	}
	if err := taken.CheckNext(own); err != nil {
		return fmt.Errorf("the backup is of Keelson %s: %w", taken.Version, err)
	}
	return nil
}

// decrypt writes a backup's snapshot out, and returns the rest.
func decrypt(in *backupfile.Reader, fileKey []byte, snapshot io.Writer) (backup.Contents, error) {
	line, err := in.Open(age.NewInjectedFileKeyIdentity(fileKey), snapshot)
	if err != nil {
		return backup.Contents{}, err
	}
	contents, err := backup.ContentsFormat.Decode(line)
	if err != nil {
		return backup.Contents{}, err
	}
	if contents.Config == nil {
		return backup.Contents{}, errors.New("the backup holds no configuration")
	}
	return contents, nil
}

// check returns nil if this machine may run the cluster, no other does, and the snapshot is sound.
func (r Restore) check(ctx context.Context, contents backup.Contents, snapshot *os.File) error {
	if err := contents.Config.Cluster.Require.Check(r.Has); err != nil {
		return err
	}
	if !r.Force {
		running := func(list membership.List) []string { return r.Node.Running(ctx, list) }
		if err := checkAlone(r.Node.MemberCache.View(), contents.MemberList, running); err != nil {
			return err
		}
	}
	summary, err := r.Archiver.Examiner.Examine(ctx, snapshot)
	if _, damaged := errors.AsType[etcd.Damage](err); damaged || (err == nil && summary.Revision == 0) {
		return errors.New("etcd's data was damaged when this backup was taken; take an earlier one")
	}
	return err
}

// checkAlone keeps a mistaken restore from taking a node out of another cluster, and a rehearsal from taking a running
// cluster over. running returns those controllers of a list that answer.
func checkAlone(own membership.View, saved membership.List, running func(membership.List) []string) error {
	self := own.Members[own.Self]
	inBackup := self != nil && saved.Accepts(self.Name, self.Key) != nil
	if len(own.Members) > 1 && !inBackup {
		return reason.RestoreUnsafe.New(
			"this node has fellow members, and is not in the backup; restore on a new machine, or force it")
	}
	if names := slices.Concat(running(saved), running(own.List)); len(names) > 0 {
		return reason.RestoreUnsafe.Wrap(fmt.Errorf(
			"the cluster's controller %s still runs, and would be taken over; force it, if that is meant", names[0]))
	}
	return nil
}

// provideForOldData makes the plan save the etcd data that the node has, before the restore replaces it.
func (r Restore) provideForOldData(ctx context.Context, p *Plan, restored pki.Secrets) error {
	mountErr := r.MountEtcd()
	origin, err := r.originOfOldData(restored)
	if err != nil {
		return err
	}
	p.Order.Replaces = origin
	if mountErr != nil {
		return r.leaveDisk(ctx, p, mountErr)
	}
	return nil
}

// originOfOldData returns nil if the node's data is not worth saving, because it was started only to be restored.
func (r Restore) originOfOldData(restored pki.Secrets) (*etcd.Origin, error) {
	if r.Identity.Cluster.Name == backupfile.Placeholder {
		return nil, nil
	}
	if err := r.Archiver.CheckRoom(layout.EtcdData); err != nil {
		return nil, err
	}
	secrets, err := secretsOfOldData(layout.ControllerSecrets, restored)
	if err != nil {
		return nil, err
	}
	present := etcd.OriginOf(r.Identity, secrets, r.Node.MemberCache.View().List)
	return etcd.Unsaved(layout.RecoveryOrder, present)
}

// secretsOfOldData returns the secrets in a file. A node whose file is missing or damaged may still have data, and the
// backup's secrets are the likeliest to open that. A file that might yet be read is an error, since the restore would
// overwrite it.
func secretsOfOldData(path string, restored pki.Secrets) (pki.Secrets, error) {
	own, err := identity.ControllerSecretsFormat.Load(path)
	_, unreadable := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil:
		return own.Secrets, nil
	case errors.Is(err, fs.ErrNotExist):
		return restored, nil
	case unreadable, errors.Is(err, atomicfile.ErrNewer):
		return pki.Secrets{}, err
	default:
		return restored, nil
	}
}
