package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// maxPauses is how often one call may pause the pods.
	maxPauses = 2
	// maxPasses bounds the live passes before a pause.
	maxPasses = 8
	// quickPass is a pass after which little can be left.
	quickPass = 200 * time.Millisecond
	// settleTime is for how long a file that may be open must have been left alone, before its stamp is believed.
	settleTime = 30 * time.Second
)

var (
	errTooSlow = errors.New("more had changed than could be copied in the time for which its pods may be paused")
	errChanged = errors.New("a process outside its pods changed it while they were paused")

	errOtherFilesystem = errors.New("its filesystem is neither ext4 nor XFS")
)

// Take captures volumes, all at the same instant, and returns a result for each. A volume that fails does not stop the
// others. Take pauses once, and once more if that pause was of no use.
//
// Unless progress is nil, it is called a few times a second while the work advances. It must not block, since it is
// also called during the pause.
func Take(ctx context.Context, volumes []Volume, pauser Pauser, progress func(Progress)) []Result {
	return group{
		pauser:       pauser,
		processes:    allProcesses,
		reach:        wholeFilesystem,
		settle:       settleTime,
		worthWaiting: worthWaiting,
	}.take(ctx, volumes, progress)
}

// A group is the volumes that are captured together.
type group struct {
	pauser Pauser
	// processes lists at least those that a pause would stop.
	processes func() ([]int, error)
	// reach is the most that a watcher tries for.
	reach        reach
	settle       time.Duration
	worthWaiting int64
	captures     []*capture
	paused       time.Duration
}

func (g group) take(ctx context.Context, volumes []Volume, progress func(Progress)) []Result {
	for i, volume := range volumes {
		c := &capture{Volume: volume, settle: g.settle, meter: meter{report: progress, now: Progress{Volume: i}}}
		defer c.close()
		c.err = c.open(ctx, g.reach)
		g.captures = append(g.captures, c)
	}
	for attempt := 1; attempt <= maxPauses; attempt++ {
		g.each(func(c *capture) error { return c.begin(ctx, g.processes) })
		g.catchUp(ctx)
		if g.letSettle(ctx) {
			g.catchUp(ctx)
		}
		if !slices.ContainsFunc(g.captures, (*capture).alive) {
			break
		}
		g.pause(ctx)
		g.each(func(c *capture) error { return g.flush(ctx, c, c.absorbPause(ctx)) })
		if !slices.ContainsFunc(g.captures, (*capture).missed) {
			break
		}
	}
	results := make([]Result, len(volumes))
	for i, c := range g.captures {
		results[i] = c.finish(ctx)
		results[i].Paused, results[i].Blind = g.paused, c.whyBlind()
	}
	return results
}

// each takes a step for each volume that has not failed.
func (g *group) each(step func(*capture) error) {
	for _, c := range g.captures {
		if c.alive() {
			c.err = step(c)
		}
	}
}

// flush follows a step that stored pieces, so that only one volume's writer holds buffers at a time.
func (g *group) flush(ctx context.Context, c *capture, stepErr error) error {
	if stepErr != nil || len(g.captures) == 1 {
		return stepErr
	}
	return c.Writer.Flush(ctx)
}

// catchUp makes live passes, until another would not leave less for the pause.
func (g *group) catchUp(ctx context.Context) {
	var before time.Duration
	for pass := 1; pass <= maxPasses; pass++ {
		start, sweeping, blind := time.Now(), false, true
		g.each(func(c *capture) error {
			err := c.livePass(ctx)
			sweeping, blind = sweeping || c.sweeps > 0, blind && c.watcher.blind()
			return g.flush(ctx, c, err)
		})
		took := time.Since(start)
		if blind && pass > 1 { // Without events, no pass is any shorter than the second.
			return
		}
		// The first two passes walk everything, so only from the fourth on does the time show a trend.
		if !sweeping && (took < quickPass || pass > 3 && took > before*3/4) {
			return
		}
		before = took
	}
}

// pause makes the last pass of each volume.
func (g *group) pause(ctx context.Context) {
	start := time.Now()
	paused, err := g.pauser.Pause(ctx)
	if err != nil {
		g.each(func(*capture) error { return fmt.Errorf("pause its pods: %w", err) })
		return
	}
	g.whilePaused(ctx, paused)
	err = paused.Resume()
	g.paused += time.Since(start)
	for _, c := range g.captures {
		if err != nil && c.alive() && !c.missed() {
			c.miss = fmt.Errorf("its pods did not stay paused: %w", err)
		}
	}
}

func (g *group) whilePaused(ctx context.Context, paused Paused) {
	if !paused.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, paused.Deadline, errTooSlow)
		defer cancel()
	}
	instant := time.Now()
	// This comes before the events are taken, so that a file which is being closed shows in one of the two.
	held, heldErr := heldFiles(ctx, paused.PIDs)
	g.each(func(c *capture) error {
		if c.miss = heldErr; c.miss == nil {
			c.miss = c.pausedPass(ctx, instant, held)
		}
		if c.missed() && ctx.Err() != nil {
			c.miss = context.Cause(ctx)
		}
		return nil
	})
	g.each(func(c *capture) error {
		c.late = c.watcher.take()
		return nil
	})
}

// A meter reports the progress of one volume.
type meter struct {
	report func(Progress)
	now    Progress
	last   time.Time
}

// advance notes some work, which may have found no file and read nothing.
func (m *meter) advance(files, moreBytes int64) {
	m.now.Files, m.now.Bytes = max(m.now.Files, files), m.now.Bytes+moreBytes
	if m.report != nil && time.Since(m.last) > 250*time.Millisecond {
		m.last = time.Now()
		m.report(m.now)
	}
}
