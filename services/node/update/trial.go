package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/node/crashes"
	"github.com/keelson-os/keelson/services/node/power"
	"github.com/keelson-os/keelson/storage/slot"
)

// Name is the name of the service that judges a trial.
const Name = "slots"

// healthyFor is how long a node must have been healthy without a break for an update to be kept.
const healthyFor = time.Minute

// Statuses returns the statuses of all of the node's services.
type Statuses func() ([]graph.Status, <-chan struct{})

// Service returns the service "slots", which reads the slots and judges the running one if it is on trial.
// It needs no volume, since a bad update may open none.
func (s *Slots) Service(
	devices graph.Key, evidence *crashes.Evidence, statuses Statuses, button power.Switch,
) graph.Service {
	run := func(ctx context.Context) error {
		trial := slot.LastTrial()
		if trial.Slot == s.Running {
			return s.runTrial(ctx, trial, statuses, button)
		}
		return s.runWithoutTrial(ctx, trial, evidence)
	}
	return graph.Service{
		Name:        Name,
		Description: "Keeps an update that proves healthy, or goes back",
		Needs:       graph.Keys(devices),
		Run:         run,
	}
}

// runWithoutTrial gives a cause to the last boot's trial, if that ended before it could record one.
func (s *Slots) runWithoutTrial(ctx context.Context, last slot.Trial, evidence *crashes.Evidence) error {
	isFirstRun := s.State() == nil // in a later run, the trial may be one that is due at the next boot
	if last.Slot != "" && last.Cause == "" && isFirstRun {
		found, _ := evidence.Crashes() // the service "crashes" logs what cannot be read
		if err := last.Fail(postMortem(found)); err != nil {
			return err
		}
	}
	s.updateLoader(ctx)
	if err := s.refresh(); err != nil {
		return err
	}
	graph.Ready(ctx)
	return nil
}

// runTrial ends the watchdog's trial only if the slot is kept, so that any failure ends in a boot of the good slot.
func (s *Slots) runTrial(ctx context.Context, trial slot.Trial, statuses Statuses, button power.Switch) error {
	s.Watchdog.BeginTrial()
	if err := s.refresh(); err != nil {
		recordErr := trial.Fail(err.Error())
		return errors.Join(err, recordErr)
	}
	graph.Ready(ctx)
	if !s.State().OnTrial { // it was kept, and the power was cut before the trial was ended
		return s.endTrial(ctx)
	}

	graph.Describe(ctx, trial.Version+" is on trial")
	cause := awaitHealthy(ctx, trial.Deadline, graph.Uptime, func() error {
		s.Watchdog.Judging()
		all, _ := statuses()
		return whyUnhealthy(all)
	})
	if ctx.Err() != nil {
		return trial.Fail("it was stopped before it had proved healthy")
	}
	if cause == nil {
		cause = s.keepRunning(ctx, trial)
	}
	if cause != nil {
		s.Say("update: going back, since " + cause.Error())
		recordErr := trial.Fail(cause.Error())
		button.Ask(power.Reboot)
		return recordErr
	}
	s.Say("update: keeping " + trial.Version)
	return s.endTrial(ctx)
}

// keepRunning makes the running slot the one that starts by default.
func (s *Slots) keepRunning(ctx context.Context, trial slot.Trial) error {
	choice := slot.Choice{Good: s.Running, Previous: !trial.Back}
	return s.ESP.Write(ctx, func(dir string) error { return writeChoice(dir, choice) })
}

// endTrial tidies up after the slot has been kept. Each step is right whatever becomes of the others.
func (s *Slots) endTrial(ctx context.Context) error {
	graph.Describe(ctx, "")
	s.Watchdog.EndTrial()
	trialErr := slot.EndTrial()
	s.updateLoader(ctx) // before the refresh, after which the CLI goes on
	refreshErr := s.refresh()
	return errors.Join(trialErr, refreshErr)
}

// awaitHealthy calls check every second, and returns nil once that has passed for long enough. It gives up at the first
// failure after the deadline, so a node that is healthy at the deadline may still get there.
func awaitHealthy(ctx context.Context, deadline time.Duration, uptime func() time.Duration, check func() error) error {
	healthySince := uptime()
	for retry.Sleep(ctx, time.Second) {
		cause := check()
		now := uptime()
		switch {
		case cause != nil && now > deadline:
			return fmt.Errorf("it was not healthy after %s: %w", deadline, cause)
		case cause != nil:
			healthySince = now
		case now-healthySince >= healthyFor:
			return nil
		}
	}
	return ctx.Err()
}

// whyUnhealthy explains the most telling of the services that do not work. It returns nil if all work.
func whyUnhealthy(all []graph.Status) error {
	bad := slices.DeleteFunc(slices.Clone(all), func(s graph.Status) bool { return s.State.Good() })
	if len(bad) == 0 {
		return nil
	}
	worst := slices.MinFunc(bad, func(a, b graph.Status) int { return cmp.Compare(vagueness(a), vagueness(b)) })
	return errors.New(graph.Explain(all, worst.Name))
}

// vagueness is lowest for a service that has failed, and highest for one that only waits for another.
func vagueness(s graph.Status) int {
	switch {
	case s.BlockedOn != "":
		return 2
	case s.LastError == "":
		return 1
	default:
		return 0
	}
}
