package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/state"
)

func (c *cli) down() *cobra.Command {
	var remove bool
	cmd := command("down", "Shut the local cluster down", func(ctx context.Context, _ []string) error {
		local, unlock, err := c.lockLocal()
		if errors.Is(err, state.ErrNoCluster) {
			if remove && localcluster.HasRemains(c.home.Path(localDir)) {
				return c.finishDeleting()
			}
			progress("There is no local cluster in " + string(c.home) + ".")
			return nil
		} else if err != nil {
			return err
		}
		defer unlock()
		if !remove {
			return stop(ctx, local)
		}
		unlisted, err := local.Unlisted()
		if err != nil {
			return err
		}
		consequence := fmt.Sprintf("deletes the cluster in %s and all its data: the disks of %s, %s",
			c.home, strings.Join(append(local.Names(), unlisted...), ", "), whatDisksHold)
		if err := c.confirm(ctx, consequence); err != nil {
			return err
		}
		if err := local.Delete(); err != nil {
			return err
		}
		progress("The cluster is deleted.")
		return c.home.Forget()
	})
	cmd.Flags().BoolVar(&remove, "delete", false, "delete its disks too; the owner's keys stay")
	return cmd
}

// finishDeleting clears away what an interrupted "up" or "down --delete" has left, which the user may have no right to.
func (c *cli) finishDeleting() error {
	unlock, err := c.home.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := c.local(); !errors.Is(err, state.ErrNoCluster) {
		return errors.New("a cluster has been made meanwhile; run the command again")
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := localcluster.RemoveRemains(c.home.Path(localDir), self); err != nil {
		return err
	}
	progress("What was left of the cluster is deleted.")
	if cluster, err := c.home.Cluster(); err == nil && cluster.Local {
		return c.home.Forget()
	}
	return nil
}

func stop(ctx context.Context, local *localcluster.Cluster) error {
	patience, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	var all errgroup.Group
	for _, m := range local.Machines {
		if m.PID() == 0 {
			continue
		}
		progress(m.Name + ": pressing the power button")
		all.Go(func() error {
			err := m.Stop(patience)
			if err != nil && ctx.Err() == nil {
				progress(fmt.Sprintf("%s: pulling the plug, since it did not shut down: %v", m.Name, err))
				err = m.Cut()
			}
			if err == nil {
				progress(m.Name + ": off")
			}
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return err
	}
	return local.StopLAN()
}
