package refound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"filippo.io/age"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/release"
	"github.com/keelson-os/keelson/services/backup"
	"github.com/keelson-os/keelson/services/backup/archive"
	"github.com/keelson-os/keelson/services/consensus"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/membership"
	"github.com/keelson-os/keelson/services/peers"
	"github.com/keelson-os/keelson/services/pki"
	"github.com/keelson-os/keelson/services/process"
	"github.com/keelson-os/keelson/services/settings"
	"github.com/keelson-os/keelson/storage/bolt"
)

// A Restore is of one backup, on this node.
type Restore struct {
	Reaper   *process.Reaper
	Release  release.Release
	Identity *identity.Identity
	Node     *peers.Node
	Settings settings.Assignment
	Has      config.Require
	// Admin is the key of who asks, and is an admin's afterwards.
	Admin []byte
	// Force goes ahead although other controllers run.
	Force bool
}

// Commit reads a backup, and commits the plan for it. It changes nothing unless all is well. The node must then reboot.
func (r Restore) Commit(ctx context.Context, file io.Reader, fileKey []byte) error {
	in, err := archive.NewReader(file)
	if err != nil {
		return err
	}
	if in.Release.KubernetesVersion != r.Release.KubernetesVersion || in.Release.Stored != r.Release.Stored {
		if err := in.Release.CheckNext(r.Release); err != nil {
			return fmt.Errorf("the backup is of Keelson %s: %w", in.Release.Version, err)
		}
	}
	data, err := durable.Nameless(layout.State)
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
	if err := cmp.Or(err, contents.Config.Cluster.Require.Check(r.Has), r.checkAlone(ctx, contents.Roster)); err != nil {
		return err
	}
	if damage := bolt.Examine(ctx, r.Reaper, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), data.Fd())); damage != "" {
		return errors.New("etcd's data was damaged when this backup was taken; take an earlier one")
	}
	if err := cmp.Or(ctx.Err(), os.RemoveAll(layout.RefoundingData)); err != nil {
		return err
	}
	if err := durable.Name(data, layout.RefoundingData); err != nil {
		return err
	}
	return p.Commit()
}

// checkAlone keeps a rehearsal from taking a living cluster over, and a mistaken restore from taking a node out of another.
func (r Restore) checkAlone(ctx context.Context, saved membership.Roster) error {
	own := r.Node.Book.View()
	if r.Force {
		return nil
	} else if self := own.Members[own.Self]; len(own.Members) > 1 && (self == nil || saved.Accepts(self.Name, self.Key) == nil) {
		return errors.New("this node has fellow members, and is not in the backup; restore on a new machine, or force it")
	}
	if running := slices.Concat(r.Node.Running(ctx, saved), r.Node.Running(ctx, own.Roster)); len(running) > 0 {
		return fmt.Errorf("the cluster's controller %s still runs, and would give up its data; force it, if that is meant", running[0])
	}
	return nil
}

func (r Restore) plan(h archive.Header, c backup.Contents) (Plan, error) {
	own := r.Node.Book.View()
	key, err1 := pki.ParseLeaf(r.Identity.Credential)
	authority, err2 := c.Secrets.Authority(pki.Node)
	c.Config.SetDefaults()
	if err := errors.Join(err1, err2, c.Config.Cluster.Validate()); err != nil {
		return Plan{}, err
	}
	id, era := *r.Identity, membership.NextEra(max(h.Revision, own.Revision), time.Now())
	self := membership.Member{Name: id.Name, MachineID: id.MachineID, Key: key.Certificate.RawSubjectPublicKeyInfo, Seat: consensus.FirstSeat(id.Name, era)}
	roster, err1 := c.Roster.Refounded(era, self, c.Config.Cluster.Kubernetes.PodCIDRs)
	key, err2 = authority.IssueFor(identity.Request(id.Name), key.Key)
	if err := errors.Join(err1, err2); err != nil {
		return Plan{}, err
	}
	roster.Keys.Users = roster.WithAdmin(h.Owner.Admin, r.Admin)
	book := membership.NewBook(id.Name, key, roster)
	id.Credential, err1 = key.PEM()
	err2 = book.Apply(membership.Update{Records: own.Whole().Records}) // it may know of newer addresses
	id.Founder, id.Slot, id.Trust, id.Step, id.Owner, id.Cluster = false, roster.Members[id.Name].Slot, authority.Bundle(), h.Step, h.Owner, c.Config.Cluster.Fixed()
	// What the configuration says of this machine's network and disks may be of the old one, and gets a trial later.
	a := settings.Assign(c.Config, 0, settings.Recipient{Name: id.Name, Group: roster.Members[id.Name].Group, Controller: true})
	a.Network, a.Disks = r.Settings.Network, r.Settings.Disks
	return Plan{identity.Seat{ID: self.Seat, Secrets: c.Secrets}, book.View().Roster, consensus.Order{Era: era, Snapshot: layout.RefoundingData}, &id, &a}, errors.Join(err1, err2)
}
