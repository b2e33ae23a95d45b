package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kernel/watchdog"
	"github.com/keelson-os/keelson/services/node/crashes"
	"github.com/keelson-os/keelson/services/node/power"
	"github.com/keelson-os/keelson/storage/slot"
)

// Name is the service's.
const Name = "slots"

// healthyFor is how long a node must have been healthy without a break.
const healthyFor = time.Minute

// Statuses returns those of the node's whole graph.
type Statuses func() ([]graph.Status, <-chan struct{})

// Service judges the running slot if it is on trial. It needs no volume, since a bad update may open none.
func (s *Slots) Service(
	devices graph.Key, evidence *crashes.Evidence, statuses Statuses, button power.Switch,
) graph.Service {
	return graph.Service{Name: Name, Needs: graph.Keys(devices), Run: func(ctx context.Context) error {
		trial := slot.LastTrial()
		if trial.Slot == s.Running {
			return s.try(ctx, trial, statuses, button)
		}
		if trial.Slot != "" && trial.Cause == "" && s.State() == nil {
			found, _ := evidence.Crashes() // the service "crashes" logs what cannot be read
			if err := trial.Fail(postMortem(found)); err != nil {
				return err
			}
		}
		err := s.refresh()
		if err == nil {
			graph.Ready(ctx)
		}
		return err
	}}
}

// try leaves the watchdog running if it fails, which also ends the trial.
func (s *Slots) try(ctx context.Context, trial slot.Trial, statuses Statuses, button power.Switch) error {
	dog, err := watchdog.Start()
	if err != nil {
		graph.Log(ctx).Warn(err.Error())
	}
	defer dog.Leave()
	if err := s.refresh(); err != nil {
		return errors.Join(err, trial.Fail(err.Error()))
	}
	graph.Ready(ctx)
	if s.State().OnTrial { // otherwise it was kept, and the power was cut before that was tidied up
		graph.Describe(ctx, trial.Version+" is on trial")
		cause := judge(ctx, trial.Deadline, graph.Uptime, func() error { dog.Feed(); return unwell(statuses) })
		if ctx.Err() != nil {
			return trial.Fail("it was stopped before it had proved healthy")
		}
		if cause == nil {
			cause = s.ESP.Write(
				ctx,
				func(dir string) error { return choose(dir, slot.Choice{Good: s.Running, Previous: !trial.Back}) },
			)
		}
		if cause != nil {
			s.Say("update: going back, since " + cause.Error())
			defer button.Ask(power.Reboot)
			return trial.Fail(cause.Error())
		}
		s.Say("update: keeping " + trial.Version)
	}
	graph.Describe(ctx, "")
	// The slot is kept by now, so each of these is right whatever becomes of the others.
	watchdogErr := dog.Stop()
	trialErr := slot.EndTrial()
	refreshErr := s.refresh()
	return errors.Join(watchdogErr, trialErr, refreshErr)
}

// judge returns nil once the node has been well for long enough. One that is well at the deadline may still get there.
func judge(ctx context.Context, deadline time.Duration, uptime func() time.Duration, unwell func() error) error {
	for wellSince := uptime(); graph.Sleep(ctx, time.Second); {
		switch cause, now := unwell(), uptime(); {
		case cause != nil && now > deadline:
			return fmt.Errorf("it was not healthy after %s: %w", deadline, cause)
		case cause != nil:
			wellSince = now
		case now-wellSince >= healthyFor:
			return nil
		}
	}
	return ctx.Err()
}

func unwell(statuses Statuses) error {
	all, _ := statuses()
	bad := slices.DeleteFunc(slices.Clone(all), func(s graph.Status) bool { return s.State.Good() })
	if len(bad) == 0 {
		return nil
	}
	// One that has failed says more than one that waits.
	rank := func(s graph.Status) int {
		return slices.Index([]bool{s.LastError != "" && s.BlockedOn == "", s.BlockedOn == "", true}, true)
	}
	return errors.New(
		graph.Explain(
			all,
			slices.MinFunc(bad, func(a, b graph.Status) int { return cmp.Compare(rank(a), rank(b)) }).Name,
		),
	)
}
