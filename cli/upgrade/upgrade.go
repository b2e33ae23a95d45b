// Package upgrade takes a cluster to another version, one node at a time.
//
// Each node has two slots. An upgrade writes the idle slot, drains the node, and has it restart into that slot on
// trial. The node itself keeps the slot or goes back. A rollback is the same without the writing.
//
// Kernel arguments are part of a slot's kernel image, so a node whose configured ones have changed is due as well.
//
// The package stores nothing. It decides what is due from the nodes' status and the configuration, so running it again
// resumes it.
package upgrade

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/keelson-os/keelson/api/kernelargs"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/backups"
	"github.com/keelson-os/keelson/cli/conn"
)

// Options are those of an upgrade or a rollback.
type Options struct {
	// Drain evicts the pods of a node that is about to end the given boot.
	Drain func(ctx context.Context, node, bootID string) error
	// Force skips the drains, and goes ahead without a backup, with nodes that are not ready, or without a quorum.
	Force bool
	// Deadline is how long after its start a node must be healthy. Zero leaves that to the node.
	Deadline time.Duration
}

// Run updates the selected node, or else all, with the update file at path. It stops at the first node that fails.
func Run(ctx context.Context, cluster conn.Cluster, path string, o Options) error {
	file, err := openUpdate(cluster.Home, path)
	if err != nil {
		return err
	}
	defer file.Close()
	all, err := survey(ctx, cluster, o)
	if err != nil {
		return err
	}
	to := file.to
	to.arguments, err = wantedArguments(ctx, cluster, all, o.Force)
	if err != nil {
		return err
	}
	due, err := dueForUpdate(all, to, cluster.Node)
	if err != nil {
		return err
	}
	if err := checkArguments(file, due, to); err != nil {
		return err
	}
	if needsBackup(all, due, to) {
		err := backUp(ctx, cluster)
		if err != nil && !o.Force {
			return fmt.Errorf("take a backup: %w; --force goes ahead without one", err)
		}
		if err != nil {
			cluster.UI.Progress("Going ahead without a backup: " + err.Error())
		}
	}
	for _, n := range due {
		if err := stage(ctx, cluster, n, file, to.arguments[n.Node.Name]); err != nil {
			return err
		}
		if err := switchSlot(ctx, cluster, n.Node, trial{version: to.Version}, o); err != nil {
			return err
		}
	}
	cluster.UI.Progress(fmt.Sprintf("Done: %d of %d nodes were updated to %s.", len(due), len(all), to.Version))
	return nil
}

// Rollback takes the selected node, or else all, back to the version that it ran before. Workers go first.
func Rollback(ctx context.Context, cluster conn.Cluster, o Options) error {
	all, err := survey(ctx, cluster, o)
	if err != nil {
		return err
	}
	due, err := dueForRollback(all, cluster.Node)
	if err != nil {
		return err
	}
	if err := checkSettings(due); err != nil && !o.Force {
		return fmt.Errorf("%w; --force goes ahead anyway", err)
	}
	for _, n := range due {
		back := trial{version: n.Status.GetSlots().GetIdle().GetVersion(), rollback: true}
		if err := switchSlot(ctx, cluster, n.Node, back, o); err != nil {
			return err
		}
	}
	return nil
}

// stage sends a node the update, signed with the kernel arguments that it is to have.
func stage(ctx context.Context, cluster conn.Cluster, n conn.Answer, file *updateFile, arguments []string) error {
	signed, err := file.signedWith(arguments)
	if err != nil {
		return err
	}
	if !slices.Equal(arguments, n.Status.GetSlots().GetRunning().GetKernelArguments()) {
		cluster.UI.Progress(n.Node.Name + ": its kernel arguments will be " + kernelargs.Text(arguments))
	}
	return cluster.On(ctx, n.Node, func(ctx context.Context, s *conn.Session) error {
		cluster.UI.Progress(n.Node.Name + ": sending the update")
		return send(ctx, s, signed)
	})
}

// send writes an update to a node's idle slot.
func send(ctx context.Context, s *conn.Session, file io.Reader) error {
	ctx, abandon := context.WithCancel(ctx) // so that the node does not take half a file for all of it
	defer abandon()
	stream, err := s.Machine().Update(ctx)
	if err != nil {
		return err
	}
	err = conn.SendChunks(file, func(chunk []byte) error { return stream.Send(&nodev1.Chunk{Data: chunk}) })
	if err != nil {
		return err
	}
	_, err = stream.CloseAndRecv()
	return err
}

// backUp has a controller keep a backup.
func backUp(ctx context.Context, cluster conn.Cluster) error {
	return cluster.Whole().OnController(ctx, func(ctx context.Context, s *conn.Session) error {
		listed, err := s.Recovery().ListBackups(ctx, &nodev1.ListBackupsRequest{})
		if err != nil {
			return err
		}
		if !listed.GetKeeps() {
			return backUpToHome(ctx, cluster, s)
		}
		reply, err := s.Machine().Snapshot(ctx, &nodev1.SnapshotRequest{})
		if err != nil {
			return err
		}
		cluster.UI.Progress(s.Node.Name + ": keeps the backup " + filepath.Base(reply.GetPath()))
		return nil
	})
}

// backUpToHome is for a controller of the first release. If that were asked for a snapshot, it would overwrite its
// last one with a file that no restore takes.
func backUpToHome(ctx context.Context, cluster conn.Cluster, s *conn.Session) error {
	dir := cluster.Home.Path("backups")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	name := "before-upgrade-" + time.Now().UTC().Format("20060102T150405Z") + ".backup"
	return backups.TakeFrom(ctx, cluster, s, filepath.Join(dir, name))
}
