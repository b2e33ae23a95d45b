package volumecapture

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// A hold is one thing that is paused: a cgroup, or else a process.
type hold struct {
	Cgroup  string    `json:"cgroup,omitempty"`
	Process processID `json:"process,omitzero"`
}

var holdsFormat = atomicfile.Format[[]hold]{Name: "keelson-paused", Version: 1}

func (h hold) set(paused bool) error {
	if h.Cgroup != "" {
		return setFrozen(h.Cgroup, paused)
	}
	return h.Process.setStopped(paused)
}

// A ledger is the one way to pause something. It writes that down first, in ephemeral storage, so that nothing stays
// paused because it was forgotten. It is safe for concurrent use.
type ledger struct {
	path string

	mu    sync.Mutex
	holds []hold
}

// pause pauses things, unless ctx has ended. So nothing is paused after the release that follows the end of ctx.
func (l *ledger) pause(ctx context.Context, holds []hold) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if len(holds) == 0 {
		return nil
	}
	all := slices.Concat(l.holds, holds)
	if err := holdsFormat.Save(l.path, all); err != nil {
		return fmt.Errorf("write down what is paused: %w", err)
	}
	l.holds = all
	for _, h := range holds {
		if err := h.set(true); err != nil {
			return err
		}
	}
	return nil
}

// release resumes all that is paused. What it cannot resume stays in the ledger, for the next call.
//
// It goes backwards, so that a process runs again before its parent does, which never sees it stopped.
func (l *ledger) release() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var failed []hold
	var errs []error
	for _, h := range slices.Backward(l.holds) {
		if err := h.set(false); err != nil {
			failed, errs = slices.Insert(failed, 0, h), append(errs, err)
		}
	}
	l.holds = failed
	if len(failed) > 0 {
		return fmt.Errorf("resume the pods: %w", errors.Join(errs...))
	}
	return os.RemoveAll(l.path)
}

// sweep releases also what is only written down.
func (l *ledger) sweep() error {
	written, err := holdsFormat.Load(l.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read what is paused: %w", err)
	}
	l.mu.Lock()
	if len(l.holds) == 0 {
		l.holds = written
	}
	l.mu.Unlock()
	return l.release()
}
