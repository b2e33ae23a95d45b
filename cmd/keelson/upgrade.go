package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/image/update"
)

type switchOptions struct {
	force    bool
	deadline time.Duration
}

func (o *switchOptions) addTo(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().
		BoolVar(&o.force, "force", false, "do not drain, and go ahead even if nodes are not ready or etcd loses its quorum")
	cmd.Flags().
		Var((*duration)(&o.deadline), "deadline", "how long after its start a node must be healthy, or it goes back; 0s is 5m times the cluster's slowdown")
	return cmd
}

func (c *cli) upgrade() *cobra.Command {
	o := &switchOptions{}
	return o.addTo(
		command(
			"upgrade FILE",
			"Update every node, controllers first and one at a time; run it again to resume",
			func(ctx context.Context, args []string) error {
				file, u, err := c.openUpdate(args[0])
				if err != nil {
					return err
				}
				defer file.Close()
				fleet, err := c.survey(ctx, *o)
				if err != nil {
					return err
				}
				due, err := fleet.dueForUpdate(u.Release, u.Root.String(), c.node)
				if err != nil {
					return err
				}
				// Once a node has been updated, the backup from before is the one that counts.
				if len(due) > 0 &&
					!slices.ContainsFunc(
						fleet,
						func(m fleetMember) bool { return m.runs(u.Version, u.Root.String()) },
					) {
					if err := c.backUpFirst(ctx); err != nil && !o.force {
						return fmt.Errorf("take a backup: %w; --force goes ahead without one", err)
					} else if err != nil {
						progress("Going ahead without a backup: " + err.Error())
					}
				}
				for _, m := range due {
					if err := c.on(
						ctx,
						m.node,
						func(ctx context.Context, s *session) error { return sendUpdate(ctx, s, file) },
					); err != nil {
						return err
					}
					if err := c.switchSlot(ctx, m.node, u.Version, false, *o); err != nil {
						return err
					}
				}
				progress(fmt.Sprintf("Done: %d of %d nodes were updated to %s.", len(due), len(fleet), u.Version))
				return nil
			},
		),
	)
}

func (c *cli) rollback() *cobra.Command {
	o := &switchOptions{}
	return o.addTo(
		command(
			"rollback",
			"Take every node back to the version that it ran before, workers first",
			func(ctx context.Context, _ []string) error {
				fleet, err := c.survey(ctx, *o)
				if err != nil {
					return err
				}
				due, err := fleet.dueForRollback(c.node)
				for _, m := range due {
					if err == nil {
						err = c.switchSlot(ctx, m.node, m.status.GetSlots().GetIdle().GetVersion(), true, *o)
					}
				}
				return err
			},
		),
	)
}

// openUpdate checks all of a file, and returns a signed one.
func (c *cli) openUpdate(path string) (*os.File, *update.Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	u, err := update.Open(file)
	if err == nil && u.Signed() {
		if err = u.CopyRoot(io.Discard); err == nil {
			return file, u, nil
		}
	}
	defer file.Close()
	if err != nil {
		return nil, nil, named(path, err)
	}
	key, err := c.home.ImageKey()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf(
			`%s is not signed, and this home has no image key; run "keelson sign" in the one that has`,
			path,
		)
	} else if err != nil {
		return nil, nil, err
	}
	signed, err := namelessFile()
	if err != nil {
		return nil, nil, err
	}
	if err := u.Sign(signed, key); err != nil {
		signed.Close()
		return nil, nil, named(path, err)
	}
	return signed, u, nil
}

// namelessFile returns one that is gone when it is closed.
func namelessFile() (*os.File, error) {
	f, err := os.CreateTemp("", "keelson-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// backUpFirst has a controller keep a backup.
func (c *cli) backUpFirst(ctx context.Context) error {
	return c.forCluster().onController(ctx, func(ctx context.Context, s *session) error {
		listed, err := s.Recovery().ListBackups(ctx, &nodev1.ListBackupsRequest{})
		if err != nil {
			return err
		}
		if !listed.GetKeeps() {
			return c.backUpToHome(ctx, s)
		}
		reply, err := s.Machine().Snapshot(ctx, &nodev1.SnapshotRequest{})
		if err == nil {
			progress(s.node.Name + ": keeps the backup " + filepath.Base(reply.GetPath()))
		}
		return err
	})
}

// backUpToHome is for a controller of the first release. Asked for a snapshot, that would overwrite its last one
// with a file that no restore takes.
func (c *cli) backUpToHome(ctx context.Context, s *session) error {
	dir := c.home.Path("backups")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file := filepath.Join(dir, "before-upgrade-"+time.Now().UTC().Format("20060102T150405Z")+".backup")
	return c.saveBackup(ctx, file, true, func(out io.Writer) error {
		stream, err := s.Recovery().TakeBackup(ctx, &nodev1.TakeBackupRequest{})
		return copyChunks(out, stream, err)
	})
}

func sendUpdate(ctx context.Context, s *session, file *os.File) error {
	progress(s.node.Name + ": sending the update")
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	stream, err := s.Machine().Update(ctx)
	if err == nil {
		err = sendChunks(fromStart(file), func(chunk []byte) error { return stream.Send(&nodev1.Chunk{Data: chunk}) })
	}
	if err == nil {
		_, err = stream.CloseAndRecv()
	}
	return err
}
