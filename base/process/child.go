package process

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/base/debugsock"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/logs"
)

// linkFD is where a supervised child finds the link to PID 1.
const linkFD = 3

// A Link carries JSON messages between PID 1 and a supervised child. Both ends
// come from one image, so the messages have no version.
type Link[Out, In any] struct {
	conn    net.Conn
	decoder *json.Decoder
	mu      sync.Mutex
}

func newLink[Out, In any](f *os.File) (*Link[Out, In], error) {
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, fmt.Errorf("open the link between PID 1 and its child: %w", err)
	}
	return &Link[Out, In]{conn: conn, decoder: json.NewDecoder(conn)}, nil
}

// Send sends a message. It gives up on a peer that has stopped reading.
func (l *Link[Out, In]) Send(message Out) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.conn.SetWriteDeadline(time.Now().Add(30 * time.Second)); err != nil {
		return err
	}
	return json.NewEncoder(l.conn).Encode(message)
}

// Receive waits for a message.
func (l *Link[Out, In]) Receive() (In, error) {
	var message In
	err := l.decoder.Decode(&message)
	return message, err
}

// A Child is a long-lived process that does a service's work.
type Child[Out, In any] struct {
	// Name is the process's argv[0] and cgroup. Log names the log of its output.
	Name, Log, Path string
	Env             []string
	// Grace is the time between SIGTERM and SIGKILL.
	Grace time.Duration
	// Talk holds PID 1's side of the conversation. Its return stops the child.
	Talk func(ctx context.Context, link *Link[Out, In]) error
}

// Supervise runs the child until it ends or ctx does. Call it from a service.
func (c Child[Out, In]) Supervise(ctx context.Context, reaper *Reaper, store *logs.Store) error {
	p, link, err := c.start(reaper, store)
	if err != nil {
		return err
	}
	defer link.conn.Close()
	graph.RunsAs(ctx, p.PID)

	talking, hangUp := context.WithCancel(ctx)
	defer hangUp()
	talked := make(chan error, 1)
	go func() { talked <- graph.Catch(ctx, func() error { return c.Talk(talking, link) }) }()
	select {
	case <-ctx.Done():
		p.Stop(c.Grace)
		return nil
	case <-p.Done():
	case err := <-talked:
		// A broken link nearly always means that the child is dying, and how
		// it died is the better explanation.
		select {
		case <-p.Done():
		case <-time.After(c.Grace / 2):
			p.Stop(c.Grace / 2)
			return fmt.Errorf("talk to the %s process: %w", c.Name, err)
		}
	}
	exit, ok := errors.AsType[ExitError](p.Wait())
	if !ok {
		return fmt.Errorf("the %s process ended", c.Name)
	}
	if exit.Signaled() {
		return fmt.Errorf("the %s process was %w", c.Name, exit)
	}
	graph.Sleep(ctx, 100*time.Millisecond) // for its last words to reach the log
	return fmt.Errorf("the %s process %w: %s", c.Name, exit, store.LastError(c.Log))
}

func (c Child[Out, In]) start(reaper *Reaper, store *logs.Store) (*Process, *Link[Out, In], error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "link")
	defer theirs.Close()
	link, err := newLink[Out, In](os.NewFile(uintptr(pair[0]), "link"))
	if err != nil {
		return nil, nil, err
	}
	p, err := reaper.StartLogged(
		Spec{Path: c.Path, Args: []string{c.Name}, Env: c.Env, Files: []*os.File{theirs}},
		store,
		c.Log,
	)
	if err != nil {
		return nil, nil, errors.Join(err, link.conn.Close())
	}
	return p, link, nil
}

// Main is the main function of a supervised child. It calls run with the link
// and PID 1's first message, in a context that SIGTERM ends, and then exits.
func Main[Out, In any](run func(ctx context.Context, link *Link[Out, In], first In) error) {
	// The kernel names a process after its file, and all of ours share two.
	_ = os.WriteFile("/proc/self/comm", []byte(os.Args[0]), 0)
	if err := runChild(run); err != nil && !errors.Is(err, context.Canceled) {
		logs.NewWriter(os.Stderr).Logger("").Error(err.Error())
		os.Exit(1)
	}
	os.Exit(0)
}

func runChild[Out, In any](run func(context.Context, *Link[Out, In], In) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	link, err := newLink[Out, In](os.NewFile(linkFD, "link"))
	if err != nil {
		return err
	}
	// Without this the collector could close the link, which PID 1 takes for a failure.
	defer runtime.KeepAlive(link)
	if err := debugsock.Serve(ctx, os.Args[0]); err != nil {
		return err
	}
	first, err := link.Receive()
	if errors.Is(err, io.EOF) {
		return errors.New("PID 1 hung up before it sent the configuration")
	} else if err != nil {
		return err
	}
	return run(ctx, link, first)
}
