package upgrade

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/power"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/wait"
	"github.com/keelson-os/keelson/storage/slot"
)

// pollInterval is the pause between two looks at nodes that are restarting.
const pollInterval = 2 * time.Second

// survey returns every node's status in the order of an upgrade, once it is safe to restart one. It waits for any
// trial to end. Unless forced, it also waits for every node to be ready, which includes its member of etcd.
func survey(ctx context.Context, cluster conn.Cluster, o Options) ([]conn.Answer, error) {
	if err := checkOptions(ctx, cluster, o); err != nil {
		return nil, err
	}
	nodes, err := cluster.Whole().Targets(ctx)
	if err != nil {
		return nil, err
	}
	var all []conn.Answer
	began, say := time.Now(), cluster.UI.Changes()
	err = wait.Every(ctx, pollInterval, func() (bool, error) {
		all = cluster.StatusOfAll(ctx, nodes)
		onTrial, unready := findUnready(all)
		if onTrial {
			began = time.Now() // a trial has a deadline of its own
		}
		switch {
		case ctx.Err() != nil:
			return false, ctx.Err()
		case conn.IsRevoked(unready):
			return false, unready
		case unready == nil, o.Force && !onTrial:
			return true, nil
		case time.Since(began) > wait.SettleTimeout:
			err := fmt.Errorf("not all nodes are ready; fix that, or use --force:\n%w", unready)
			return false, reason.WaitTimedOut.Wrap(err)
		}
		say("Waiting for " + strings.ReplaceAll(unready.Error(), "\n", "; "))
		return false, nil
	})
	if err != nil {
		return nil, err
	}
	power.SortForRestart(all)
	return all, nil
}

// checkOptions refuses an unknown node, and a deadline that a node would refuse only after it had been drained.
func checkOptions(ctx context.Context, cluster conn.Cluster, o Options) error {
	if cluster.Node != "" {
		if _, err := cluster.Target(ctx); err != nil {
			return err
		}
	}
	if o.Deadline != 0 && (o.Deadline < slot.MinTrial || o.Deadline > slot.MaxTrial) {
		return fmt.Errorf("--deadline must be from %s to %s", ui.Duration(slot.MinTrial), ui.Duration(slot.MaxTrial))
	}
	return nil
}

// findUnready returns whether any node is on trial, and an error with a line for each node that is not ready.
func findUnready(all []conn.Answer) (onTrial bool, unready error) {
	var errs []error
	for _, n := range all {
		err := n.Err
		if n.Status.GetSlots().GetOnTrial() {
			onTrial = true
			err = errors.New(n.Status.GetVersion() + " is on trial")
		} else if err == nil && !n.Status.GetReady() {
			err = errors.New(strings.Join(n.Status.GetProblems(), "; "))
		}
		errs = append(errs, conn.Named(n.Node.Name, err))
	}
	return onTrial, errors.Join(errs...)
}
