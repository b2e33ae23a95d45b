package upgrade

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/cli/conn"
)

// A target is what an update installs. Two builds may have the same version, so its root is compared too.
type target struct {
	release.Release
	root string
	// arguments are the kernel arguments that each node is to have, by its name.
	arguments map[string][]string
}

func (t target) runsOn(n conn.Answer) bool {
	return n.Status.GetVersion() == t.Version && n.Status.GetSlots().GetRunning().GetRoot() == t.root
}

// isDoneOn reports whether a node runs the target with the kernel arguments that it is to have.
func (t target) isDoneOn(n conn.Answer) bool {
	return t.runsOn(n) && slices.Equal(n.Status.GetSlots().GetRunning().GetKernelArguments(), t.arguments[n.Node.Name])
}

// differsOnlyInArguments reports whether a node's two slots hold the same build.
func differsOnlyInArguments(slots *nodev1.Slots) bool {
	running, idle := slots.GetRunning(), slots.GetIdle()
	return running.GetRoot() == idle.GetRoot() && !slices.Equal(running.GetKernelArguments(), idle.GetKernelArguments())
}

func isController(n conn.Answer) bool { return slices.Contains(n.Status.GetRoles(), config.Controller) }

func releaseOf(s *nodev1.Slot) release.Release {
	return release.Release{
		Version:           s.GetVersion(),
		KubernetesVersion: s.GetKubernetesVersion(),
		Stored:            int(s.GetStored()),
	}
}

// candidates returns the named node, or with no name all. It leaves out those that have not reported their slots,
// and returns an error for each of them.
func candidates(all []conn.Answer, only string) ([]conn.Answer, error) {
	var nodes []conn.Answer
	var errs []error
	for _, n := range all {
		name := n.Node.Name
		if only != "" && name != strings.ToLower(only) {
			continue
		}
		switch {
		case n.Status == nil:
			errs = append(errs, fmt.Errorf("%s is unreachable; pick the others with --node", name))
		case len(n.Status.GetNotInForce()) > 0:
			return nil, fmt.Errorf("%s runs in namespaces, and keeps the image that it was made from; "+
				"for another image, make a new cluster", name)
		case n.Status.GetSlots() == nil:
			errs = append(errs, fmt.Errorf(`%s has not read its slots; see "keelson services"`, name))
		default:
			nodes = append(nodes, n)
		}
	}
	return nodes, errors.Join(errs...)
}

// dueForUpdate returns the nodes that lack the target or their arguments, in the order of all. If any could not take
// it, or another node would be left too far behind, it refuses the whole update and lists every obstacle.
func dueForUpdate(all []conn.Answer, to target, only string) ([]conn.Answer, error) {
	due, err := candidates(all, only)
	errs := []error{err}
	due = slices.DeleteFunc(due, to.isDoneOn)
	for _, n := range all {
		running := releaseOf(n.Status.GetSlots().GetRunning())
		isDue := slices.ContainsFunc(due, func(d conn.Answer) bool { return d.Node.Name == n.Node.Name })
		if isDue {
			errs = append(errs, conn.Named(n.Node.Name, running.CheckNext(to.Release)))
		} else if len(due) > 0 && mustGoFirst(n, due[0], to) {
			errs = append(errs, fmt.Errorf("%s runs Kubernetes %s, and must be updated first",
				n.Node.Name, running.KubernetesVersion))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return due, nil
}

// mustGoFirst reports whether updating one node would break the version skew with another that stays as it is. No
// node may be two minor versions of Kubernetes behind, and no controller may be behind a worker.
func mustGoFirst(stays, updated conn.Answer, to target) bool {
	minor, err := releaseOf(stays.Status.GetSlots().GetRunning()).Minor()
	if err != nil {
		return false // it has not reported a version
	}
	targetMinor, _ := to.Minor() // CheckNext reports a target without one
	behind := targetMinor - minor
	return behind > 1 || (behind == 1 && isController(stays) && !isController(updated))
}

// needsBackup is false once any node has been updated: the backup from before that is the one that counts.
func needsBackup(all, due []conn.Answer, to target) bool {
	return len(due) > 0 && !slices.ContainsFunc(all, to.runsOn)
}

// dueForRollback returns the nodes that have a version to go back to, in the reverse order of all. It takes a cluster
// that is half way through an upgrade only to the version that its other nodes run, and never past that.
func dueForRollback(all []conn.Answer, only string) ([]conn.Answer, error) {
	due, err := candidates(all, only)
	runningRoots := map[string]bool{}
	for _, n := range due {
		runningRoots[n.Status.GetSlots().GetRunning().GetRoot()] = true
	}
	halfWay := len(runningRoots) > 1
	due = slices.DeleteFunc(due, func(n conn.Answer) bool {
		slots := n.Status.GetSlots()
		return !slots.GetIdleRanBefore() || (halfWay && !runningRoots[slots.GetIdle().GetRoot()])
	})
	// Only the cluster's last step is taken back. That is the unfinished upgrade, or else any change of arguments.
	newArguments := func(n conn.Answer) bool { return differsOnlyInArguments(n.Status.GetSlots()) }
	if halfWay {
		due = slices.DeleteFunc(due, newArguments)
	} else if slices.ContainsFunc(due, newArguments) {
		due = slices.DeleteFunc(due, func(n conn.Answer) bool { return !newArguments(n) })
	}
	if len(due) == 0 && err == nil {
		return nil, errors.New(
			"no node has an earlier version to go back to; a failed update, or a rollback, leaves none")
	}
	errs := []error{err}
	for _, n := range due {
		slots := n.Status.GetSlots()
		obstacle := releaseOf(slots.GetRunning()).CheckNext(releaseOf(slots.GetIdle()))
		errs = append(errs, conn.Named(n.Node.Name, obstacle))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	slices.Reverse(due)
	return due, nil
}

// checkSettings names the nodes that would refuse their idle slots, so that none is drained for nothing.
func checkSettings(due []conn.Answer) error {
	var errs []error
	for _, n := range due {
		if obstacle := n.Status.GetSlots().GetIdleObstacle(); obstacle != "" {
			errs = append(errs, conn.Named(n.Node.Name, errors.New(obstacle)))
		}
	}
	return errors.Join(errs...)
}
