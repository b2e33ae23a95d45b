package crashes

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/storage/volume"
)

// Name is the name of the service that records crashes.
const Name = "crashes"

// lookEvery is how soon a failure to save is tried again, and how soon a warning that has expired is taken back.
const lookEvery = time.Minute

// Recorder is the service "crashes". Its detail is the warning for the node's status, and its log has each crash whole.
//
// It never fails, since a node that cannot keep such a record is still fit to run pods and to keep an update.
// It only watches the state partition, since the crash may be why that does not open.
type Recorder struct {
	Evidence *Evidence
	// Dir is on the state partition.
	Dir     string
	Devices graph.Key
	State   *graph.Value[volume.Mounted]
}

// Service returns the service, which runs until the node shuts down.
func (r Recorder) Service() graph.Service {
	return graph.Service{
		Name:        Name,
		Description: "Saves and reports kernel panics and watchdog resets",
		Needs:       graph.Keys(r.Devices),
		Watches:     graph.Keys(r.State),
		Run:         r.run,
	}
}

func (r Recorder) run(ctx context.Context) error {
	found, err := r.Evidence.Crashes()
	if err != nil {
		graph.Log(ctx).Warn("cannot read the firmware's records of panics: " + err.Error())
	}
	for _, c := range found {
		logCrash(ctx, slog.LevelError, c)
	}
	graph.Describe(ctx, warning(found, found, time.Now(), graph.Uptime()))
	graph.Ready(ctx)

	if _, err := r.State.Wait(ctx); err != nil {
		return err
	}
	all := r.withSaved(ctx, found)
	unsaved := found
	lastFailure := ""
	for range retry.Poll(ctx, lookEvery) {
		graph.Describe(ctx, warning(all, found, time.Now(), graph.Uptime()))
		unsaved, err = r.save(unsaved)
		if err != nil && err.Error() != lastFailure { // only so that the log is not flooded
			lastFailure = err.Error()
			graph.Log(ctx).Warn("cannot save a crash, and will try again: " + lastFailure)
		}
	}
	return nil
}

// withSaved logs the crashes that earlier boots have saved. It returns those, followed by the new ones among found.
func (r Recorder) withSaved(ctx context.Context, found []Crash) []Crash {
	saved, err := archive(r.Dir).load()
	if err != nil {
		graph.Log(ctx).Warn("cannot read all the crashes that were saved: " + err.Error())
	}
	for _, c := range saved {
		// One that the firmware holds only in part is logged again, whole.
		if !slices.ContainsFunc(found, func(f Crash) bool { return slices.Equal(f.Sources, c.Sources) }) {
			logCrash(ctx, slog.LevelInfo, c)
		}
	}
	all := slices.Clone(saved)
	for _, c := range found {
		if !c.among(saved) {
			all = append(all, c)
		}
	}
	return all
}

// save moves crashes from the firmware to the disk, and returns those that are left.
func (r Recorder) save(crashes []Crash) ([]Crash, error) {
	for i, c := range crashes {
		saved, _ := archive(r.Dir).load() // withSaved has logged what cannot be read
		if !c.among(saved) {
			if err := archive(r.Dir).add(c); err != nil {
				return crashes[i:], err
			}
		}
		if err := r.Evidence.free(c); err != nil {
			return crashes[i:], err
		}
	}
	return nil, nil
}

func logCrash(ctx context.Context, level slog.Level, c Crash) {
	graph.Log(ctx).Log(ctx, level, c.String())
	if c.Log != "" {
		graph.Log(ctx).Info(c.Log)
	}
}
