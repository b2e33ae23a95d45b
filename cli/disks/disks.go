// Package disks adopts, wipes and repairs a node's disks. In a cluster of several nodes, the user must choose one.
package disks

import (
	"context"
	"fmt"
	"io"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/keys"
	"github.com/keelson-os/keelson/cli/ui"
)

func examine(ctx context.Context, s *conn.Session, name string) (*nodev1.ExamineDiskResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	return s.Machine().ExamineDisk(ctx, &nodev1.ExamineDiskRequest{Disk: name})
}

// Adopt has a node take over a further disk of a lost or reinstalled node. The recovery key in keyFile opens the
// disk's passphrase here, and only that passphrase is sent.
func Adopt(ctx context.Context, cluster conn.Cluster, name, keyFile string) error {
	return cluster.OnOneNode(ctx, func(ctx context.Context, s *conn.Session) error {
		disk, err := examine(ctx, s, name)
		if err != nil {
			return err
		}
		passphrase, err := passphraseOf(disk, keyFile)
		if err != nil {
			return err
		}
		reply, err := s.Machine().AdoptDisk(ctx, &nodev1.AdoptDiskRequest{Id: disk.GetId(), Passphrase: passphrase})
		if err != nil {
			return err
		}
		reportAdopted(cluster.UI, s.Node.Name, disk.GetName(), reply)
		return nil
	})
}

// passphraseOf returns nil for a disk that is the node's own already, as after a try that has lost its answer.
func passphraseOf(disk *nodev1.ExamineDiskResponse, keyFile string) ([]byte, error) {
	switch {
	case disk.GetOwn():
		return nil, nil
	case disk.GetName() == "":
		return nil, fmt.Errorf("%s has no further disk's partition table, so it cannot be adopted",
			disk.GetDescription())
	case len(disk.GetWrappedPassphrase()) == 0:
		return nil, fmt.Errorf("%s has no recovery token that can be read; it opens only with its former system disk",
			disk.GetDescription())
	}
	passphrase, err := keys.OpenPassphrase(keyFile, disk.GetWrappedPassphrase())
	if err != nil {
		return nil, fmt.Errorf("%w; --key names the recovery key of the cluster that the disk was in", err)
	}
	return passphrase, nil
}

func reportAdopted(u ui.UI, node, disk string, reply *nodev1.AdoptDiskResponse) {
	u.Progress(fmt.Sprintf(`%s: the disk %s is adopted; "keelson volumes list" shows its volumes.`, node, disk))
	if !reply.GetConfigured() {
		u.Progress("Add " + disk + " to this node's disks in the configuration, or the next boot does not mount it.")
	}
	if dirs := reply.GetEtcdData(); len(dirs) > 0 {
		const format = `Its etcd data is set aside, in %s. "keelson disks backup %s FILE" makes a backup of that.`
		u.Progress(fmt.Sprintf(format, strings.Join(dirs, " and "), disk))
	}
}

// CopyBackup writes a backup of the etcd data on an adopted disk. If the disk has several sets, dir picks one.
func CopyBackup(ctx context.Context, cluster conn.Cluster, out io.Writer, name, dir string) error {
	return cluster.OnOneNode(ctx, func(ctx context.Context, s *conn.Session) error {
		stream, err := s.Machine().BackUpDisk(ctx, &nodev1.BackUpDiskRequest{Name: name, Folder: dir})
		if err != nil {
			return err
		}
		return conn.CopyChunks(out, stream)
	})
}

// Wipe shows what a disk holds, and destroys that if the user agrees.
func Wipe(ctx context.Context, cluster conn.Cluster, name string) error {
	return cluster.OnOneNode(ctx, func(ctx context.Context, s *conn.Session) error {
		disk, err := examine(ctx, s, name)
		if err != nil {
			return err
		}
		cluster.UI.Progress(s.Node.Name + " has " + disk.GetDescription() + ".")
		if err := cluster.UI.Confirm(ctx, "destroys all that is on that disk, for good"); err != nil {
			return err
		}
		if _, err := s.Machine().WipeDisk(ctx, &nodev1.WipeDiskRequest{Id: disk.GetId()}); err != nil {
			return err
		}
		cluster.UI.Progress(s.Node.Name + ": the disk is blank")
		return nil
	})
}

// Repair writes a report of a filesystem's damage to out, and repairs that if the user agrees.
func Repair(ctx context.Context, cluster conn.Cluster, out io.Writer, filesystem string) error {
	return cluster.OnOneNode(ctx, func(ctx context.Context, s *conn.Session) error {
		cluster.UI.Progress("Checking all of " + filesystem + ", which can take long.")
		damage, err := s.Machine().RepairDisk(ctx, &nodev1.RepairDiskRequest{Filesystem: filesystem, DryRun: true})
		if err != nil {
			return err
		}
		ui.WriteText(out, damage.GetReport())
		const what = "replaces any earlier undo file of it, and makes each of those repairs, which may lose files"
		if err := cluster.UI.Confirm(ctx, what); err != nil {
			return err
		}
		repair, err := s.Machine().RepairDisk(ctx, &nodev1.RepairDiskRequest{Filesystem: filesystem})
		if err != nil {
			return err
		}
		ui.WriteText(out, repair.GetReport())
		const format = "%s is repaired. The blocks that were changed are kept in %s."
		cluster.UI.Progress(fmt.Sprintf(format, filesystem, repair.GetUndoFile()))
		return nil
	})
}
