package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/power"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/wait"
)

// restartTimeout is how long a node may be away between two boots.
const restartTimeout = wait.StopTimeout + wait.StartTimeout

// A trial is one boot of a node's idle slot.
type trial struct {
	// version is the one that the idle slot must hold.
	version  string
	rollback bool
}

// switchSlot drains a node, has it try its idle slot, and waits for the outcome.
func switchSlot(ctx context.Context, cluster conn.Cluster, node state.Node, t trial, o Options) error {
	if _, err := survey(ctx, cluster, o); err != nil {
		return err
	}
	request := func(ctx context.Context, s *conn.Session, force bool) error {
		_, err := s.Machine().TrySlot(ctx, &nodev1.TrySlotRequest{
			Version:  t.version,
			Back:     t.rollback,
			Deadline: durationpb.New(o.Deadline),
			Force:    force,
		})
		return err
	}
	action := power.Action{Request: request, Await: awaitOutcome}
	return cluster.On(ctx, node, func(ctx context.Context, s *conn.Session) error {
		return power.StopNext(ctx, cluster, s, action, power.Options{Drain: o.Drain, Force: o.Force})
	})
}

// A phase is how far a trial has come.
type phase int

const (
	restarting phase = iota
	onTrial
	wentBack
	kept
)

// phaseOf compares a node's status with the one from before its restart. now is nil if the node does not answer.
func phaseOf(before, now *nodev1.StatusResponse) phase {
	slots := now.GetSlots()
	switch {
	case slots == nil || now.GetBootId() == before.GetBootId():
		return restarting
	case slots.GetOnTrial():
		return onTrial
	case slots.GetFailure() != "" || slots.GetRunning().GetRoot() != before.GetSlots().GetIdle().GetRoot():
		return wentBack
	case differsOnlyInArguments(before.GetSlots()) &&
		!slices.Equal(slots.GetRunning().GetKernelArguments(), before.GetSlots().GetIdle().GetKernelArguments()):
		return wentBack
	default:
		return kept
	}
}

// awaitOutcome waits until a node has kept its new slot, or has gone back to the old one.
func awaitOutcome(ctx context.Context, cluster conn.Cluster, old *conn.Session) error {
	lastHeard, say := time.Now(), cluster.UI.Changes()
	return wait.Every(ctx, pollInterval, func() (bool, error) {
		now, err := cluster.Status(ctx, old.Node)
		if conn.IsRevoked(err) {
			return false, err
		}
		switch phaseOf(old.LastStatus, now) {
		case kept:
			say(old.Node.Name + ": runs " + now.GetVersion())
			return true, nil
		case wentBack:
			return false, wentBackError(old.LastStatus, now)
		case onTrial:
			lastHeard = time.Now()
			say(old.Node.Name + ": " + now.GetVersion() + " is on trial")
		case restarting:
			if time.Since(lastHeard) > restartTimeout {
				return false, notBackError(err)
			}
		}
		return false, nil
	})
}

func wentBackError(before, now *nodev1.StatusResponse) error {
	wanted := before.GetSlots().GetIdle().GetVersion()
	cause := cmp.Or(now.GetSlots().GetFailure(), "the firmware did not try "+wanted)
	running := now.GetVersion()
	if differsOnlyInArguments(before.GetSlots()) {
		running += " with its earlier kernel arguments"
	}
	return reason.VersionNotKept.New("it is back on " + running + ", and no further node was touched; " + cause)
}

func notBackError(lastErr error) error {
	cause := cmp.Or(lastErr, errors.New("it is still stopping"))
	return reason.WaitTimedOut.Wrap(
		fmt.Errorf("it has not come back after %s; see its console: %w", ui.Duration(restartTimeout), cause))
}
