package process

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/base/layout"
)

// Metrics returns a child's metrics, encoded. Package childmetrics has the encoding, so that a program which only
// starts processes need not link Prometheus.
type Metrics func() ([]byte, error)

// A query asks a child for a profile, or else for its metrics.
type query struct {
	Profile *ProfileRequest `json:",omitempty"`
}

// MetricsOf returns what the [Metrics] of the named child give.
func MetricsOf(ctx context.Context, child string) ([]byte, error) {
	return query{}.send(ctx, layout.DebugSockets, child)
}

func (q query) send(ctx context.Context, sockets, child string) ([]byte, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", filepath.Join(sockets, child))
	if err != nil {
		return nil, fmt.Errorf("the %s process is not running", child)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	reply, err := newLink[query, []byte](conn).ask(q)
	if _, answered := errors.AsType[peerError](err); err != nil && !answered {
		return nil, fmt.Errorf("the %s process did not answer: %w", child, err)
	}
	return reply, err
}

// serveQueries answers in the background, for as long as the process lives.
func serveQueries(ctx context.Context, sockets, name string, metrics Metrics) error {
	if err := os.MkdirAll(sockets, 0o700); err != nil {
		return err
	}
	path := filepath.Join(sockets, name)
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go answerQuery(ctx, newLink[[]byte, query](conn), metrics)
		}
	}()
	return nil
}

// answerQuery ignores errors of the link, since PID 1 reports a missing reply.
func answerQuery(ctx context.Context, link *Link[[]byte, query], metrics Metrics) {
	defer link.conn.Close()
	q, err := link.Receive()
	if err != nil {
		return
	}
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	go func() {
		_, _ = link.Receive() // it returns when PID 1 hangs up
		abandon()
	}()
	reply, err := q.answer(ctx, metrics)
	if err != nil {
		_ = link.fail(err)
		return
	}
	_ = link.Send(reply)
}

func (q query) answer(ctx context.Context, metrics Metrics) ([]byte, error) {
	if q.Profile != nil {
		return q.Profile.Take(ctx)
	}
	return metrics()
}
