//go:build qemu

package conformance

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/cli/localcluster"
)

// A target is a cluster to run specs against. Only a local one has a driver.
type target struct {
	kubeconfig string
	driver     localcluster.DriverName
}

// A run keeps its results and its logs in one directory.
type run struct {
	dir     string
	results *Results
}

// newName returns the path for a new log, without its ending.
func (r run) newName() string {
	return filepath.Join(r.dir, time.Now().UTC().Format("20060102-150405.000000000"))
}

func (r run) passed(specs []Spec) bool {
	notRun, failed := r.results.Left(specs)
	return len(notRun)+len(failed) == 0
}

// resume runs the specs that have not been run, and then those that failed in an earlier run.
func (r run) resume(ctx context.Context, specs []Spec, width int, main target, spare *target) error {
	notRun, failed := r.results.Left(specs)
	if err := r.all(ctx, notRun, width, main, spare); err != nil {
		return err
	}
	return r.inTurn(ctx, main, failed) // so that load is not the cause
}

// all runs the specs, so many at a time. Those that must be alone on a cluster run in turn: on a spare
// cluster at the same time as the others, or else after them.
func (r run) all(ctx context.Context, specs []Spec, width int, main target, spare *target) error {
	serial, together := split(specs, func(s Spec) bool { return s.Serial })
	workers, working := errgroup.WithContext(ctx)
	workers.SetLimit(width)
	if spare != nil {
		workers.Go(func() error { return r.inTurn(working, *spare, serial) })
	}
	for _, batch := range batches(together, width) {
		workers.Go(func() error { return r.batch(working, main, batch) })
	}
	if err := workers.Wait(); err != nil || spare != nil {
		return err
	}
	return r.inTurn(ctx, main, serial)
}

func (r run) inTurn(ctx context.Context, on target, specs []Spec) error {
	for _, batch := range batches(specs, 1) {
		if err := r.batch(ctx, on, batch); err != nil {
			return err
		}
	}
	return nil
}

func (r run) batch(ctx context.Context, on target, specs []Spec) error {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // they count as not run
	}
	var names []string
	for _, s := range specs {
		names = append(names, regexp.QuoteMeta(s.Name))
	}
	base := r.newName()
	outcomes, err := runSuite(ctx, base,
		"--kubeconfig="+on.kubeconfig,
		"--kubectl-path="+program("kubectl"),
		"--provider=skeleton",
		"--ginkgo.focus= ("+strings.Join(names, "|")+")$",
	)
	for _, o := range outcomes {
		if o.Passed {
			fmt.Printf("passed in %s: %s\n", o.Took.Round(time.Second), o.Name)
		} else {
			fmt.Printf("FAILED: %s\n    see %s.log\n", o.Name, base)
		}
	}
	recordErr := r.results.Record(on.driver, outcomes) // what did run counts
	return errors.Join(err, recordErr)
}
