package recovery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"filippo.io/age"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// A Restore is of one backup, on this node.
type Restore struct {
	Keeper   backup.Keeper
	Identity *identity.Identity
	Node     *peerapi.Node
	Settings nodeconfig.Assignment
	Has      config.Require
	// MountEtcd mounts the further disk that holds etcd's data, if one does.
	MountEtcd func() error
	// Admin is the key of who asks, and is an admin's afterwards.
	Admin []byte
	// Revocations are the lists that who asks holds. Those of other clusters are passed over.
	Revocations []revocation.List
	// Force goes ahead although other controllers run.
	Force bool
}

// Commit reads a backup, and commits the plan for it. It changes nothing unless all is well. The node must then reboot.
func (r Restore) Commit(ctx context.Context, file io.Reader, fileKey []byte) error {
	in, err := backupfile.NewReader(file)
	if err != nil {
		return err
	}
	if err := in.Restorable(); err != nil {
		return err
	}
	own := r.Keeper.Release
	if in.Release.KubernetesVersion != own.KubernetesVersion || in.Release.Stored != own.Stored {
		if err := in.Release.CheckNext(own); err != nil {
			return fmt.Errorf("the backup is of Keelson %s: %w", in.Release.Version, err)
		}
	}
	data, err := atomicfile.Nameless(layout.State)
	if err != nil {
		return err
	}
	defer data.Close()
	line, err := in.Open(age.NewInjectedFileKeyIdentity(fileKey), data)
	if err != nil {
		return err
	}
	contents, err := backup.ContentsFormat.Decode(line)
	if err != nil {
		return err
	} else if contents.Config == nil {
		return errors.New("the backup holds no configuration")
	}
	p, err := r.plan(in.Header, contents)
	if err != nil {
		return err
	}
	if err := contents.Config.Cluster.Require.Check(r.Has); err != nil {
		return err
	}
	if err := r.checkAlone(ctx, contents.MemberList); err != nil {
		return err
	}
	if err := r.examine(ctx, data); err != nil {
		return err
	}
	unmounted := r.MountEtcd()
	if p.Order.Replaces, err = r.replaced(contents.Secrets); err != nil {
		return err
	}
	if unmounted != nil {
		if err := r.leaveDisk(ctx, &p, unmounted); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := os.RemoveAll(p.Order.Snapshot); err != nil { // of a try that failed before its commit
		return err
	}
	if err := atomicfile.Name(data, p.Order.Snapshot); err != nil {
		return err
	}
	return p.Commit()
}

func (r Restore) examine(ctx context.Context, data *os.File) error {
	summary, err := r.Keeper.Examiner.Examine(ctx, data)
	if _, damaged := errors.AsType[etcd.Damage](err); damaged || err == nil && summary.Revision == 0 {
		return errors.New("etcd's data was damaged when this backup was taken; take an earlier one")
	}
	return err
}

// replaced returns the origin of the data that the node has now, or nil if that is not to be saved.
// A node with no usable seat may still have data, and the backup's secrets are the likeliest to open that.
func (r Restore) replaced(restored pki.Secrets) (*etcd.Origin, error) {
	if r.Identity.Cluster.Name == backupfile.Placeholder {
		return nil, nil
	}
	if err := r.Keeper.CheckRoom(layout.EtcdData); err != nil {
		return nil, err
	}
	seat, err := identity.ControllerSecretsFormat.Load(layout.ControllerSecrets)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	} else if errors.Is(err, atomicfile.ErrNewer) {
		return nil, err
	} else if err != nil {
		seat.Secrets = restored
	}
	present := etcd.OriginOf(r.Identity, seat.Secrets, r.Node.MemberCache.View().List)
	return etcd.Unsaved(layout.RecoveryOrder, present)
}

// checkAlone keeps a rehearsal from taking a living cluster over, and a mistaken restore from taking a node out of another.
func (r Restore) checkAlone(ctx context.Context, saved membership.List) error {
	own := r.Node.MemberCache.View()
	if r.Force {
		return nil
	} else if self := own.Members[own.Self]; len(own.Members) > 1 && (self == nil || saved.Accepts(self.Name, self.Key) == nil) {
		return errors.New(
			"this node has fellow members, and is not in the backup; restore on a new machine, or force it",
		)
	}
	if running := slices.Concat(r.Node.Running(ctx, saved), r.Node.Running(ctx, own.List)); len(running) > 0 {
		return fmt.Errorf("the cluster's controller %s still runs, and would be taken over; force it, if that is meant",
			running[0])
	}
	return nil
}

func (r Restore) plan(h backupfile.Header, c backup.Contents) (Plan, error) {
	c.Config.SetDefaults()
	if err := c.Config.Cluster.Validate(); err != nil {
		return Plan{}, err
	}
	key, err := pki.ParseCertificate(r.Identity.Credential)
	if err != nil {
		return Plan{}, err
	}
	authority, err := c.Secrets.CA(pki.Node)
	if err != nil {
		return Plan{}, err
	}
	own := r.Node.MemberCache.View()
	id, era := *r.Identity, membership.NextRecoveryEpoch(max(h.Revision, own.Revision), time.Now())
	self := membership.Member{
		Name:      id.Name,
		MachineID: id.MachineID,
		Key:       key.Certificate.RawSubjectPublicKeyInfo,
		EtcdID:    etcd.FirstEtcdID(id.Name, era),
	}
	since := revocation.Merge(authority, append(slices.Clone(r.Revocations), own.Keys.Revocations)...)
	roster, err := c.MemberList.Upholding(h.Owner.Admin, since).
		Recovered(era, self, c.Config.Cluster.Kubernetes.PodCIDRs)
	if err != nil {
		return Plan{}, err
	}
	if key, err = authority.IssueFor(identity.Request(id.Name), key.Key); err != nil {
		return Plan{}, err
	}
	if id.Credential, err = key.PEM(); err != nil {
		return Plan{}, err
	}
	roster.Keys.Users = roster.WithAdmin(h.Owner.Admin, r.Admin)
	roster.Restored = true
	if roster.Keys.Revocations, err = roster.Keys.Revocations.SignedBy(authority); err != nil {
		return Plan{}, err
	}
	book := membership.NewCache(id.Name, key, roster)
	if err := book.Apply(
		membership.Update{Records: own.Whole().Records},
	); err != nil { // it may know of newer addresses
		return Plan{}, err
	}
	member := roster.Members[id.Name]
	id.Bootstrapped, id.Index, id.Trust = false, member.Index, authority.Bundle()
	id.Step, id.Owner, id.Cluster = h.Step, roster.Owner(h.Owner), c.Config.Cluster.Fixed()
	// What the configuration says of this machine's network and disks may be of the old one, and gets a trial later.
	a := nodeconfig.Assign(c.Config, 0, nodeconfig.Recipient{Name: id.Name, Group: member.Group, Controller: true})
	a.Network, a.Disks = r.Settings.Network, r.Settings.Disks
	return Plan{
		ControllerSecrets: identity.ControllerSecrets{ID: self.EtcdID, Secrets: c.Secrets},
		MemberList:        book.View().List,
		// Each era has a file of its own, since an earlier order may still name another.
		Order:    etcd.Order{RecoveryEpoch: era, Snapshot: fmt.Sprint(layout.RecoveryData, ".", era)},
		Identity: &id,
		Settings: &a,
	}, nil
}
