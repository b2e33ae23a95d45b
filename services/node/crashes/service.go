package crashes

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/storage/volume"
)

// Name is the service's.
const Name = "crashes"

// lookEvery is how soon a failure to save is tried again, and a warning that has run out is taken back.
const lookEvery = time.Minute

// Keeper is the service "crashes". Its detail is the warning for the node's status, and its log has each crash whole.
//
// It never fails, since a node that cannot keep such a record is still fit to run pods and to keep an update.
// It only watches the state partition, since the crash may be why that does not open.
type Keeper struct {
	Evidence *Evidence
	// Dir is on the state partition.
	Dir     string
	Devices graph.Key
	State   *graph.Value[volume.Mounted]
}

// Service returns the service.
func (k Keeper) Service() graph.Service {
	return graph.Service{Name: Name, Needs: graph.Keys(k.Devices), Watches: graph.Keys(k.State), Run: k.run}
}

func (k Keeper) run(ctx context.Context) error {
	log := graph.Log(ctx)
	found, err := k.Evidence.Crashes()
	if err != nil {
		log.Warn("cannot read the firmware's records of panics: " + err.Error())
	}
	for _, c := range found {
		tell(ctx, slog.LevelError, c)
	}
	warn := func(all []Crash) { graph.Describe(ctx, warning(all, found, time.Now(), graph.Uptime())) }
	warn(found)
	graph.Ready(ctx)

	if _, err := k.State.Wait(ctx); err != nil {
		return err
	}
	saved, err := folder(k.Dir).load()
	if err != nil {
		log.Warn("cannot read all the crashes that were saved: " + err.Error())
	}
	all := slices.Clone(saved)
	for _, c := range saved {
		// One that the firmware holds only in part is told again, whole.
		if !slices.ContainsFunc(found, func(f Crash) bool { return slices.Equal(f.Sources, c.Sources) }) {
			tell(ctx, slog.LevelInfo, c)
		}
	}
	for _, c := range found {
		if !c.among(saved) {
			all = append(all, c)
		}
	}
	for left, said := found, ""; ctx.Err() == nil; graph.Sleep(ctx, lookEvery) {
		warn(all)
		left, err = k.move(left)
		if err != nil && err.Error() != said {
			said = err.Error()
			log.Warn("cannot save a crash, and will try again: " + said)
		}
	}
	return nil
}

// move takes crashes from the firmware to the disk, and returns those that are left.
func (k Keeper) move(crashes []Crash) ([]Crash, error) {
	for i, c := range crashes {
		if saved, _ := folder(k.Dir).load(); !c.among(saved) { // run has logged what cannot be read
			if err := folder(k.Dir).add(c); err != nil {
				return crashes[i:], err
			}
		}
		if err := k.Evidence.free(c); err != nil {
			return crashes[i:], err
		}
	}
	return nil, nil
}

func tell(ctx context.Context, level slog.Level, c Crash) {
	graph.Log(ctx).Log(ctx, level, c.String())
	if c.Log != "" {
		graph.Log(ctx).Info(c.Log)
	}
}
