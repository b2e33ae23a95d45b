// Package power restarts nodes and turns them off, without costing etcd its quorum or pods their disruption budgets.
package power

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/localcluster/lifecycle"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/wait"
)

// quorumChecks is how often a node is asked again whether etcd can do without it, after another has restarted.
const quorumChecks = 20

// Options say how a node is stopped.
type Options struct {
	// Drain evicts the pods of a node that is about to end the given boot.
	Drain func(ctx context.Context, node, bootID string) error
	// Force skips the drain, and goes ahead even if etcd loses its quorum.
	Force bool
	// NoWait returns as soon as the node has the request.
	NoWait bool
}

// An Action is a request that stops a node, and the wait for its outcome.
type Action struct {
	Request func(ctx context.Context, s *conn.Session, force bool) error
	// Await gets the session of the boot that is ending.
	Await func(context.Context, conn.Cluster, *conn.Session) error
}

// Reboot returns the action that restarts a node and waits until it is ready.
func Reboot() Action {
	return Action{Request: requestReboot, Await: awaitNextBoot}
}

func requestReboot(ctx context.Context, s *conn.Session, force bool) error {
	_, err := s.Reboot(ctx, &nodev1.RebootRequest{Force: force})
	return err
}

func awaitNextBoot(ctx context.Context, cluster conn.Cluster, s *conn.Session) error {
	return wait.Ready(ctx, cluster, wait.Watch{
		Node:    s.Node,
		OldBoot: s.LastStatus.GetBootId(),
		Timeout: wait.StopTimeout + wait.StartTimeout,
	})
}

// Shutdown returns the action that turns a node off and waits until it is.
func Shutdown() Action {
	return Action{Request: requestShutdown, Await: awaitOff}
}

func requestShutdown(ctx context.Context, s *conn.Session, force bool) error {
	_, err := s.Shutdown(ctx, &nodev1.ShutdownRequest{Force: force})
	return err
}

// awaitOff waits for a local machine's process to end. Any other node counts as off when its API, which stops last,
// does not answer.
func awaitOff(ctx context.Context, cluster conn.Cluster, s *conn.Session) error {
	isOff := func() (bool, error) {
		_, err := cluster.Status(ctx, s.Node)
		if conn.IsRevoked(err) {
			return false, err
		}
		return err != nil, ctx.Err()
	}
	if machine, err := lifecycle.Machine(cluster.Home, s.Node.Name); err == nil {
		isOff = func() (bool, error) { return machine.PID() == 0, ctx.Err() }
	}
	err := wait.Within(ctx, wait.StopTimeout, isOff)
	if errors.Is(err, wait.ErrTimeout) {
		return reason.WaitTimedOut.New("it is still on after " + ui.Duration(wait.StopTimeout))
	}
	if err != nil {
		return err
	}
	cluster.UI.Progress(s.Node.Name + ": off")
	return nil
}

// Run carries out an action on the selected node or the only one. With all, it does so on every node, each once the
// one before is done.
func Run(ctx context.Context, cluster conn.Cluster, action Action, all bool, o Options) error {
	nodes, err := cluster.Targets(ctx)
	switch {
	case err != nil:
		return err
	case all && cluster.Node != "":
		return errors.New("give --all or --node, not both")
	case len(nodes) > 1 && !all:
		return conn.ErrWhichNode
	}
	for i, node := range nodes {
		stop := StopNext
		if i == 0 {
			stop = stopNow
		}
		err := cluster.On(ctx, node, func(ctx context.Context, s *conn.Session) error {
			return stop(ctx, cluster, s, action, o)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// StopNext carries out an action on one node of a series. The node may not have heard yet that the one before it is
// back, so it gets a little time to see that etcd can do without it.
func StopNext(ctx context.Context, cluster conn.Cluster, s *conn.Session, action Action, o Options) error {
	for range quorumChecks {
		if s.LastStatus.GetNeededForQuorum() == "" || !retry.Sleep(ctx, wait.Interval) {
			break
		}
		if status, err := cluster.Status(ctx, s.Node); err == nil {
			s.LastStatus = status
		}
	}
	return stopNow(ctx, cluster, s, action, o)
}

func stopNow(ctx context.Context, cluster conn.Cluster, s *conn.Session, action Action, o Options) error {
	if !o.Force {
		if err := prepare(ctx, cluster, s, o); err != nil {
			return fmt.Errorf("%w; --force goes ahead anyway", err)
		}
	}
	// Another controller may have taken the restart lock during the drain.
	request := func(ctx context.Context) error { return action.Request(ctx, s, o.Force) }
	if err := wait.Unlocked(ctx, cluster.UI, s.Node.Name, request); err != nil {
		return err
	}
	cluster.UI.Progress(s.Node.Name + ": stopping its pods and services")
	if o.NoWait {
		return nil
	}
	return action.Await(ctx, cluster, s)
}

// awaitLock waits until the node's status shows no other holder of the restart lock.
func awaitLock(ctx context.Context, cluster conn.Cluster, s *conn.Session) error {
	if s.LastStatus.GetRestartLock() == "" {
		return nil
	}
	return wait.Unlocked(ctx, cluster.UI, s.Node.Name, func(ctx context.Context) error {
		status, err := s.Status(ctx, &nodev1.StatusRequest{})
		if err != nil {
			return err
		}
		s.LastStatus = status
		if holder := status.GetRestartLock(); holder != "" {
			return reason.RestartLocked.New(holder)
		}
		return nil
	})
}

// prepare waits for any other controller that is restarting, checks that etcd can do without the node, and drains it.
func prepare(ctx context.Context, cluster conn.Cluster, s *conn.Session, o Options) error {
	if err := awaitLock(ctx, cluster, s); err != nil {
		return err
	}
	if why := s.LastStatus.GetNeededForQuorum(); why != "" {
		return reason.QuorumAtRisk.New(why)
	}
	// A lone node's pods have nowhere to go. A node that is no member has no pods, and no member list either.
	members, _ := cluster.MembersKnownTo(ctx, s)
	if len(members) <= 1 {
		return nil
	}
	return o.Drain(ctx, s.Node.Name, s.LastStatus.GetBootId())
}

// SortForRestart puts nodes in the order of a rolling restart: controllers first, and etcd's leader as the last of
// those, so that there is only one election. Workers and nodes that have not answered follow.
func SortForRestart(nodes []conn.Answer) {
	slices.SortStableFunc(nodes, func(a, b conn.Answer) int {
		return cmp.Compare(restartRank(a.Status), restartRank(b.Status))
	})
}

func restartRank(status *nodev1.StatusResponse) int {
	switch {
	case !slices.Contains(status.GetRoles(), config.Controller):
		return 2
	case status.GetEtcd() == "leader":
		return 1
	default:
		return 0
	}
}
