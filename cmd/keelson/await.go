package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/state"
)

const (
	startTimeout = 15 * time.Minute
	// hopeless is how often a service may fail, while we watch, before we stop waiting for it.
	hopeless = 5
	// consoleTail is how many lines of the console an error quotes.
	consoleTail = 20
)

// pause waits between two looks at a node, and reports whether to go on.
func pause(ctx context.Context) bool {
	select {
	case <-time.After(500 * time.Millisecond):
		return true
	case <-ctx.Done():
		return false
	}
}

// A watch follows one node until it is ready.
type watch struct {
	node    state.Node
	timeout time.Duration
	// oldBoot is a boot that does not count, because it is ending.
	oldBoot string
	// machine and console are nil unless the node is a local machine that is being started.
	machine *localcluster.Machine
	console *localcluster.Console
	// enough, if set, ends the wait early.
	enough func(context.Context) bool
	// provided, if set, must hold too.
	provided func(*nodev1.StatusResponse) bool

	session  *session
	restarts map[string]int32 // as first seen
	listed   time.Time
	// trouble is the last known reason why the node is not ready.
	trouble string
}

func (c *cli) awaitReady(ctx context.Context, w *watch) error {
	waiting, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()
	outcome := make(chan error, 2)
	var watchers sync.WaitGroup
	watchers.Go(func() { outcome <- c.poll(waiting, w) })
	if w.machine != nil {
		watchers.Go(func() { outcome <- w.narrate(waiting) })
	}
	err := <-outcome
	cancel()
	watchers.Wait()
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("not ready after %s: %s", brief(w.timeout), cmp.Or(w.trouble, "the node API does not answer"))
	}
	if err != nil && w.machine != nil {
		lines := w.machine.Console().Lines()
		return fmt.Errorf(
			"%w\n\nThe console's last lines:\n  %s",
			err,
			strings.Join(lines[max(len(lines)-consoleTail, 0):], "\n  "),
		)
	} else if err == nil && w.enough == nil {
		progress(w.node.Name + ": ready")
	}
	return err
}

// poll keeps one connection, since a handshake is dear to a machine that is busy booting.
func (c *cli) poll(ctx context.Context, w *watch) error {
	w.restarts = map[string]int32{}
	defer w.hangUp()
	for ok := true; ok; ok = pause(ctx) {
		status, services, err := c.look(ctx, w)
		switch {
		case ctx.Err() != nil:
		case revoked(err):
			return err
		case err != nil:
			w.hangUp()
			w.trouble = plain(err).Error()
		case status.GetBootId() == w.oldBoot:
			w.trouble = "it has not finished shutting down"
		case w.enough != nil && w.enough(ctx):
			return nil
		case w.enough == nil && status.GetReady() && (w.provided == nil || w.provided(status)):
			// The first contact may have come before the node had an authority to pin.
			_, err := c.ask(ctx, w.node)
			return err
		default:
			w.trouble = strings.Join(status.GetProblems(), "; ")
			if strings.Contains(w.trouble, "no longer accepts this node") {
				return errors.New(w.trouble)
			}
		}
		if err := w.checkFailures(services); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (c *cli) look(ctx context.Context, w *watch) (*nodev1.StatusResponse, []*nodev1.Service, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var err error
	if w.session == nil {
		if w.session, err = c.connect(ctx, w.node); err != nil {
			return nil, nil, err
		}
	}
	status, err := w.session.Status(ctx, &nodev1.StatusRequest{})
	if err != nil || !w.dueForList() {
		return status, nil, err
	}
	list, err := w.session.ListServices(ctx, &nodev1.ListServicesRequest{})
	return status, list.GetServices(), err
}

func (w *watch) dueForList() bool {
	due := time.Since(w.listed) > 3*time.Second
	if due {
		w.listed = time.Now()
	}
	return due
}

func (w *watch) hangUp() {
	w.session.hangUp()
	w.session = nil
}

func (w *watch) checkFailures(services []*nodev1.Service) error {
	for _, s := range services {
		before, seen := w.restarts[s.GetName()]
		if !seen {
			w.restarts[s.GetName()] = s.GetRestarts()
		} else if s.GetState() == "failed" && s.GetRestarts()-before >= hopeless {
			return fmt.Errorf("a service keeps failing: %s", s.GetCause())
		}
	}
	return nil
}

// narrate shows the stages of the boot from the console, and returns if they end badly.
func (w *watch) narrate(ctx context.Context) error {
	for ok := true; ok; ok = pause(ctx) {
		off := w.machine.PID() == 0
		for _, line := range w.console.Lines() {
			stamp, text, ours := strings.Cut(line, " keelson: ")
			if ours {
				progress(w.node.Name + ": " + stamp + " " + text)
			}
			switch {
			case strings.HasPrefix(text, "cannot start: "):
				return errors.New(text)
			case !ours && strings.Contains(line, "Kernel panic"):
				return errors.New("the kernel panicked")
			case !ours && strings.Contains(line, "BdsDxe: failed to"):
				return errors.New("the firmware cannot boot the disk")
			}
		}
		if off {
			return fmt.Errorf("the machine is off: %s", cmp.Or(w.machine.Complaints(), "it was turned off or cut"))
		}
	}
	return ctx.Err()
}
