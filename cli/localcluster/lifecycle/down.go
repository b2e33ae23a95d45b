package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/wait"
)

const whatDisksHold = "with all volumes, etcd data and backups there"

// Down shuts every machine down, and then the network. It cuts the power of a machine that does not shut down in time.
func Down(ctx context.Context, home state.Home, u ui.UI) error {
	machines, unlock, err := openLocked(home)
	if errors.Is(err, state.ErrNoCluster) {
		sayNoCluster(home, u)
		return nil
	}
	if err != nil {
		return err
	}
	defer unlock()
	var all errgroup.Group
	for _, m := range machines.Machines {
		if m.PID() != 0 {
			u.Progress(m.Name + ": pressing the power button")
			all.Go(func() error { return shutDown(ctx, u, m) })
		}
	}
	if err := all.Wait(); err != nil {
		return err
	}
	return machines.StopLAN()
}

func sayNoCluster(home state.Home, u ui.UI) {
	u.Progress("There is no local cluster in " + string(home) + ".")
}

func shutDown(ctx context.Context, u ui.UI, m *localcluster.Machine) error {
	stopping, cancel := context.WithTimeout(ctx, wait.StopTimeout)
	defer cancel()
	err := m.Stop(stopping)
	if err != nil && ctx.Err() == nil {
		u.Progress(fmt.Sprintf("%s: pulling the plug, since it did not shut down: %v", m.Name, err))
		err = m.Cut()
	}
	if err != nil {
		return err
	}
	u.Progress(m.Name + ": off")
	return nil
}

// Delete deletes the local cluster with its disks, if the user agrees. The owner's keys stay.
func Delete(ctx context.Context, home state.Home, u ui.UI) error {
	machines, unlock, err := openLocked(home)
	if errors.Is(err, state.ErrNoCluster) {
		return deleteRemains(home, u)
	}
	if err != nil {
		return err
	}
	defer unlock()
	unlisted, err := machines.Unlisted()
	if err != nil {
		return err
	}
	consequence := fmt.Sprintf("deletes the cluster in %s and all its data: the disks of %s, %s",
		home, strings.Join(append(machines.Names(), unlisted...), ", "), whatDisksHold)
	if err := u.Confirm(ctx, consequence); err != nil {
		return err
	}
	if err := machines.Delete(); err != nil {
		return err
	}
	u.Progress("The cluster is deleted.")
	return home.Forget()
}

// deleteRemains removes what an interrupted "up" or "down --delete" has left. The user may lack the rights to do that
// by hand, since the files of a machine in namespaces belong to other users.
func deleteRemains(home state.Home, u ui.UI) error {
	if !localcluster.HasRemains(Dir(home)) {
		sayNoCluster(home, u)
		return nil
	}
	unlock, err := lockEmpty(home)
	if err != nil {
		return err
	}
	defer unlock()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := localcluster.RemoveRemains(Dir(home), self); err != nil {
		return err
	}
	u.Progress("What was left of the cluster is deleted.")
	if known, err := home.Cluster(); err == nil && known.Local {
		return home.Forget()
	}
	return nil
}
