package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/storage/slot"
)

// settleTimeout is how long nodes get to be ready again, after one of them has restarted.
const settleTimeout = 3 * time.Minute

type fleetMember struct {
	node   state.Node
	status *nodev1.StatusResponse
}

// A fleet is the nodes in the order of an upgrade: controllers first, and of those etcd's leader last.
type fleet []fleetMember

func (m fleetMember) controls() bool { return slices.Contains(m.status.GetRoles(), config.Controller) }

func (m fleetMember) runs(version, root string) bool {
	return m.status.GetVersion() == version && m.status.GetSlots().GetRunning().GetRoot() == root
}

func releaseOf(s *nodev1.Slot) release.Release {
	return release.Release{
		Version:           s.GetVersion(),
		KubernetesVersion: s.GetKubernetesVersion(),
		Stored:            int(s.GetStored()),
	}
}

// survey waits for any trial to end, and unless forced for every node to be ready, which includes its member of etcd.
func (c *cli) survey(ctx context.Context, o switchOptions) (all fleet, err error) {
	if c.node = strings.ToLower(c.node); c.node != "" {
		if _, err := c.find(ctx, c.node); err != nil {
			return nil, err
		}
	}
	if o.deadline != 0 && (o.deadline < slot.MinTrial || o.deadline > slot.MaxTrial) {
		return nil, fmt.Errorf("--deadline must be from %s to %s", brief(slot.MinTrial), brief(slot.MaxTrial))
	}
	nodes, err := c.forCluster().targets(ctx)
	if err != nil {
		return nil, err
	}
	for began, said := time.Now(), ""; ; time.Sleep(2 * time.Second) {
		all, err = nil, nil
		onTrial := false
		for i, a := range c.askAll(ctx, nodes) {
			all = append(all, fleetMember{nodes[i], a.status})
			if a.status.GetSlots().GetOnTrial() {
				began, onTrial, a.err = time.Now(), true, errors.New(a.status.GetVersion()+" is on trial")
			} else if a.err == nil && !a.status.GetReady() {
				a.err = errors.New(strings.Join(a.status.GetProblems(), "; "))
			}
			failure := named(nodes[i].Name, a.err)
			err = errors.Join(err, failure)
		}
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case revoked(err):
			return nil, err
		case err == nil, o.force && !onTrial:
			return all.ordered(), nil
		case time.Since(began) > settleTimeout:
			return nil, fmt.Errorf("not all nodes are ready; mend that, or use --force:\n%w", err)
		case err.Error() != said:
			said = err.Error()
			progress("Waiting for " + strings.ReplaceAll(said, "\n", "; "))
		}
	}
}

func (f fleet) ordered() fleet {
	rank := func(m fleetMember) int {
		return slices.Index([]bool{m.controls() && m.status.GetEtcd() != "leader", m.controls(), true}, true)
	}
	slices.SortStableFunc(f, func(a, b fleetMember) int { return cmp.Compare(rank(a), rank(b)) })
	return f
}

// chosen returns the named node, or with no name all. Each must have told of its slots.
func (f fleet) chosen(only string) (chosen fleet, err error) {
	for _, m := range f {
		switch {
		case only != "" && m.node.Name != only:
		case m.status == nil:
			err = errors.Join(err, fmt.Errorf("%s is unreachable; pick the others with --node", m.node.Name))
		case len(m.status.GetNotInForce()) > 0:
			return nil, fmt.Errorf(`%s runs in namespaces, and keeps the image that it was made from; `+
				`for another image, make a new cluster`, m.node.Name)
		case m.status.GetSlots() == nil:
			err = errors.Join(err, fmt.Errorf(`%s has not read its slots; see "keelson services"`, m.node.Name))
		default:
			chosen = append(chosen, m)
		}
	}
	return chosen, err
}

// dueForUpdate refuses all if any could not take it.
func (f fleet) dueForUpdate(to release.Release, root, only string) (fleet, error) {
	due, err := f.chosen(only)
	due = slices.DeleteFunc(due, func(m fleetMember) bool { return m.runs(to.Version, root) })
	target, _ := to.Minor() // CheckNext reports it
	for _, m := range f {
		running := releaseOf(m.status.GetSlots().GetRunning())
		minor, unknown := running.Minor()
		switch {
		case slices.Contains(due, m):
			obstacle := named(m.node.Name, running.CheckNext(to))
			err = errors.Join(err, obstacle)
		case unknown != nil || len(due) == 0:
		case minor < target-1, minor < target && m.controls() && !due[0].controls():
			err = errors.Join(
				err,
				fmt.Errorf("%s runs Kubernetes %s, and must be updated first", m.node.Name, running.KubernetesVersion),
			)
		}
	}
	return due, err
}

// dueForRollback takes a cluster that is half way only to the version that its other nodes run, never past that.
func (f fleet) dueForRollback(only string) (fleet, error) {
	due, err := f.chosen(only)
	running := map[string]bool{}
	for _, m := range due {
		running[m.status.GetSlots().GetRunning().GetRoot()] = true
	}
	due = slices.DeleteFunc(due, func(m fleetMember) bool {
		s := m.status.GetSlots()
		return !s.GetIdleRanBefore() || len(running) > 1 && !running[s.GetIdle().GetRoot()]
	})
	if len(due) == 0 && err == nil {
		return nil, errors.New(
			"no node has an earlier version to go back to; a failed update, or a rollback, leaves none",
		)
	}
	for _, m := range due {
		s := m.status.GetSlots()
		obstacle := named(m.node.Name, releaseOf(s.GetRunning()).CheckNext(releaseOf(s.GetIdle())))
		err = errors.Join(err, obstacle)
	}
	slices.Reverse(due)
	return due, err
}

// switchSlot drains a node, has it try its idle slot, and waits for the verdict.
func (c *cli) switchSlot(ctx context.Context, node state.Node, version string, back bool, o switchOptions) error {
	if _, err := c.survey(ctx, o); err != nil {
		return err
	}
	return c.on(ctx, node, func(ctx context.Context, s *session) error {
		return c.power(
			ctx,
			s,
			powerOptions{force: o.force},
			powerAction{func(ctx context.Context, s *session, force bool) error {
				_, err := s.Machine().
					TrySlot(ctx, &nodev1.TrySlotRequest{Version: version, Back: back, Deadline: durationpb.New(o.deadline), Force: force})
				return err
			}, c.awaitVerdict},
			true,
		)
	})
}

func (c *cli) awaitVerdict(ctx context.Context, old *session) error {
	wanted := old.status.GetSlots().GetIdle()
	for heard, said := time.Now(), false; ctx.Err() == nil; time.Sleep(2 * time.Second) {
		now, err := c.ask(ctx, old.node)
		switch slots := now.GetSlots(); {
		case revoked(err):
			return err
		case slots == nil || now.GetBootId() == old.status.GetBootId():
			if time.Since(heard) > stopTimeout+startTimeout {
				return fmt.Errorf(
					"it has not come back after %s; see its console: %w",
					brief(stopTimeout+startTimeout),
					cmp.Or(err, errors.New("it is still stopping")),
				)
			}
		case slots.GetOnTrial():
			if heard = time.Now(); !said {
				said = true
				progress(old.node.Name + ": " + now.GetVersion() + " is on trial")
			}
		case slots.GetFailure() != "" || slots.GetRunning().GetRoot() != wanted.GetRoot():
			return fmt.Errorf(
				"it is back on %s, and no further node was touched; %s",
				now.GetVersion(),
				cmp.Or(slots.GetFailure(), "the firmware did not try "+wanted.GetVersion()),
			)
		default:
			progress(old.node.Name + ": runs " + now.GetVersion())
			return nil
		}
	}
	return ctx.Err()
}
