// Package restore brings a cluster back: from a backup, or from a controller that has survived the loss of etcd's
// quorum.
//
// A restore checks the whole backup on this host, asks the user, and sends the backup to one machine, which restarts
// as the only controller of the backup's cluster. The recovery key never leaves this host: the machine gets a key
// that opens this one file. The volumes follow once the cluster runs: see package volumerestore.
package restore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/keelson-os/keelson/cli/access"
	"github.com/keelson-os/keelson/cli/backups"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/volumerestore"
	"github.com/keelson-os/keelson/cli/wait"
)

// Options are those of [FromBackup].
type Options struct {
	backups.Source

	// Address is that of the machine to restore on. If it is empty, that is the home's controller, or for a home with
	// no cluster a new local machine.
	Address string
	// Code is the one on the console of a machine that has no seed, and Name is what that machine is to be called.
	Code, Name string
	// Force goes ahead although other controllers run.
	Force bool

	// Isolate cuts a local cluster off from all other networks, unless the backup is its own.
	Isolate bool
	// Driver is that of a new local cluster, or empty for the default.
	Driver string

	// NoVolumes restores only the state, and OverwriteVolumes also the volumes that have survived.
	NoVolumes, OverwriteVolumes bool
	// Place has values of the form OLD=NEW, which say where a node's volumes go.
	Place []string
	// Wait is how long the nodes get to return before their volumes are restored elsewhere.
	Wait time.Duration
}

// A restore is one run of [FromBackup], with a backup that has been checked.
type restore struct {
	Options
	cluster conn.Cluster
	backup  *backup
	data    *data
	// cutOff says that the backup's other nodes cannot reach the restored cluster.
	cutOff bool
}

// FromBackup restores a cluster, and waits until its controller is ready. It writes a table of the users who have
// access, restores the volumes, and writes a table of where they went.
func FromBackup(ctx context.Context, cluster conn.Cluster, out io.Writer, o Options) error {
	places, err := volumerestore.ParsePlaces(o.Place)
	if err != nil {
		return err
	}
	b, err := openBackup(ctx, cluster, o.Source)
	if err != nil {
		return err
	}
	defer b.opened.Close()
	if err := b.Restorable(); err != nil {
		return fmt.Errorf("%s: %w; nothing was changed", o.Backup, err)
	}
	if o.Name != "" && o.Code == "" {
		return errors.New("--name is for a machine whose console shows a code; give its address and that")
	}
	b.revocations, err = revocationsToUphold(cluster.Home, b.Header, o.Address)
	if err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	r := restore{Options: o, cluster: cluster, backup: b}
	r.data, err = r.examineData(ctx, places)
	if err != nil {
		return fmt.Errorf("%s: %w; nothing was changed", o.Backup, err)
	}
	known, homeErr := cluster.Home.Cluster()
	newLocalMachine := o.Address == "" && errors.Is(homeErr, state.ErrNoCluster)
	r.cutOff = newLocalMachine || r.mustIsolate(known, homeErr == nil)
	node, s, err := r.reachTarget(ctx)
	if err != nil {
		return conn.Plain(err)
	}
	defer s.Close()
	if err := r.restoreOn(ctx, out, node, s); err != nil {
		return err
	}
	return r.restoreVolumes(ctx, out, node.Name, volumerestore.AllOptions{
		Overwrite:   o.OverwriteVolumes,
		Place:       places,
		Wait:        o.Wait,
		Agreed:      true,
		NoneReturns: newLocalMachine,
	})
}

func (r restore) restoreOn(ctx context.Context, out io.Writer, node state.Node, s *conn.Session) error {
	// The first release reports no owner's keys, and ignores the revocations that come with a restore.
	firstRelease := s.LastStatus.GetOwnerKeys() == nil
	owner := r.backup.newestOwner()
	if firstRelease && owner.Serial != 0 {
		return fmt.Errorf(`%s runs the first release, which would go back to the owner's former keys; `+
			`run "keelson upgrade" first`, node.Name)
	}
	if err := r.send(ctx, node, s); err != nil {
		return conn.Named(node.Name, err)
	}
	u := r.cluster.UI
	u.Progress(node.Name + ": restarting, as the restored cluster's controller")
	watch := wait.Watch{Node: node, Timeout: wait.StartTimeout, OldBoot: s.LastStatus.GetBootId()}
	if err := wait.Ready(ctx, r.cluster, watch); err != nil {
		return r.withAdviceOnVolumes(conn.Named(node.Name, err))
	}
	u.Progress("The cluster is restored. " + r.fateOfOtherNodes())
	if firstRelease {
		return access.ShowActiveUsers(ctx, r.cluster, out, "This node runs the first release, so revoke again the "+
			"users, nodes and join tokens that you have revoked since the backup. These users have access:")
	}
	if !bytes.Equal(owner.RecoverySigning, r.backup.Owner.RecoverySigning) {
		u.Progress(`The backup is from before the recovery key was replaced. The new key stays in force, ` +
			`but the old one yields the keys of these CAs: run "keelson certs rotate".`)
	}
	return access.ShowActiveUsers(ctx, r.cluster, out, "All join tokens have ended. These users have access:")
}

func (r restore) fateOfOtherNodes() string {
	if r.cutOff {
		return `Any other nodes of the backup cannot reach this local machine, and stay in "keelson nodes list" ` +
			`until you remove them.`
	}
	return `Its workers return by themselves, but need "keelson nodes readmit" if they joined, or the CAs were ` +
		`rotated, since the backup. Remove the nodes that are gone for good: see "keelson nodes list".`
}
