package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/retry"
)

const (
	// lastMessagesWithin bounds the wait for Talk to read what a child sent just before it ended.
	lastMessagesWithin = time.Second
	// lastLinesWithin is how long a child's last output gets to reach the log.
	lastLinesWithin = 100 * time.Millisecond
)

// A Child is a long-lived process that does a service's work. Its program calls [Main].
type Child[Out, In any] struct {
	// Name is the process's argv[0] and cgroup. Log names the log of its output.
	Name, Log, Path string
	// Alias, if any, follows the name and a slash in argv[0], for programs that look for a process by that.
	Alias string
	// Cgroup, if set, takes the place of Name as the cgroup's path from those of the other children.
	Cgroup string
	Env    []string
	// Files follow the link, from [FirstFile] on.
	Files []*os.File
	// Grace is the time between SIGTERM and SIGKILL.
	Grace time.Duration
	// Talk holds PID 1's side of the conversation. Its return stops the child. It should return the error of
	// [Link.Receive], which has the reason code of a child that fails.
	Talk func(ctx context.Context, link *Link[Out, In]) error
}

// Supervise runs the child until it ends or ctx does. Call it from a service.
func (c Child[Out, In]) Supervise(ctx context.Context, reaper *Reaper, store *logs.Store) error {
	link, theirs, err := linkToChild[Out, In]()
	if err != nil {
		return err
	}
	defer link.conn.Close()
	spec := Spec{
		Path:   c.Path,
		Args:   []string{path.Join(c.Name, c.Alias)},
		Cgroup: cmp.Or(c.Cgroup, c.Name),
		Env:    c.Env,
		Files:  append([]*os.File{theirs}, c.Files...),
	}
	p, err := reaper.StartLogged(spec, store, c.Log)
	theirs.Close()
	if err != nil {
		return err
	}
	graph.RunsAs(ctx, p.PID)

	talking, hangUp := context.WithCancel(ctx)
	defer hangUp()
	talked := make(chan error, 1)
	go func() { talked <- graph.Catch(ctx, func() error { return c.Talk(talking, link) }) }()
	var talkErr error
	select {
	case <-ctx.Done():
		p.Stop(c.Grace)
		return nil
	case <-p.Done():
		select {
		case talkErr = <-talked:
		case <-time.After(lastMessagesWithin):
		}
	case talkErr = <-talked:
		// A broken link nearly always means that the child is dying, and how it died is the better explanation.
		select {
		case <-p.Done():
		case <-time.After(c.Grace / 2):
			p.Stop(c.Grace / 2)
			return fmt.Errorf("talk to the %s process: %w", c.Name, talkErr)
		}
	}
	return withCode(reason.Of(talkErr), explainEnd(ctx, p, c.Name, c.Log, store))
}

// explainEnd says how a child has ended by itself.
func explainEnd(ctx context.Context, p *Process, name, log string, store *logs.Store) error {
	exit, ok := errors.AsType[ExitError](p.Wait())
	if !ok {
		return fmt.Errorf("the %s process ended", name)
	}
	if exit.Signaled() {
		return fmt.Errorf("the %s process was %w", name, exit)
	}
	retry.Sleep(ctx, lastLinesWithin)
	return fmt.Errorf("the %s process %w: %s", name, exit, store.LastError(log))
}

// Main is the main function of a [Child]. It calls run with the link and PID 1's first message, in a context that
// SIGTERM ends, and then exits. Meanwhile it answers requests for profiles, and for what metrics returns, unless
// that is nil.
func Main[Out, In any](run func(ctx context.Context, link *Link[Out, In], first In) error, metrics Metrics) {
	// The kernel names a process after its file, and all of ours share two.
	_ = os.WriteFile("/proc/self/comm", []byte(ownName()), 0)
	os.Exit(runChild(layout.DebugSockets, run, metrics))
}

// ownName returns a child's name, without any alias.
func ownName() string {
	name, _, _ := strings.Cut(os.Args[0], "/")
	return name
}

// runChild returns the exit status.
func runChild[Out, In any](sockets string, run func(context.Context, *Link[Out, In], In) error, metrics Metrics) int {
	log := logs.NewWriter(os.Stderr).Logger("")
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	link, err := linkToParent[Out, In]()
	if err != nil {
		log.Error(err.Error())
		return 1
	}
	// Without this the collector could close the link, which PID 1 takes for a failure.
	defer runtime.KeepAlive(link)
	if metrics != nil {
		err = serveQueries(ctx, sockets, ownName(), metrics)
	}
	if err == nil {
		err = converse(ctx, link, run)
	}
	if err == nil || errors.Is(err, context.Canceled) {
		return 0
	}
	log.Error(err.Error())
	// The text may hold a secret, so it goes only through the log, which hides those.
	_ = link.fail(withCode(reason.Of(err), errors.New("it has failed"))) // PID 1 may have hung up
	return 1
}

func converse[Out, In any](
	ctx context.Context, link *Link[Out, In], run func(context.Context, *Link[Out, In], In) error,
) error {
	first, err := link.Receive()
	if errors.Is(err, io.EOF) {
		return errors.New("PID 1 hung up before it sent the configuration")
	}
	if err != nil {
		return err
	}
	return run(ctx, link, first)
}
