// Package debugsock takes pprof profiles of the node's processes. Each child of
// PID 1 offers its own on a Unix socket that only root can reach.
package debugsock

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
)

const maxDuration = 10 * time.Minute

// A Request asks for one profile.
type Request struct {
	Kind string
	// Duration is how long the CPU is sampled for.
	Duration time.Duration
}

type reply struct {
	Profile []byte
	Error   string
}

// Check reports whether the request can be met.
func (r Request) Check() error {
	switch r.Kind {
	case "heap", "allocs", "goroutine":
	case "cpu":
		if r.Duration <= 0 || r.Duration > maxDuration {
			return fmt.Errorf("the duration is %s, and must be more than 0 and at most 10 minutes", r.Duration)
		}
	default:
		return fmt.Errorf("there is no profile %q; there are: cpu, heap, allocs, goroutine", r.Kind)
	}
	return nil
}

// Take profiles this process. The request must have been checked.
func (r Request) Take(ctx context.Context) ([]byte, error) {
	var out bytes.Buffer
	if r.Kind != "cpu" {
		runtime.GC() // these are as of the last collection
		err := pprof.Lookup(r.Kind).WriteTo(&out, 0)
		return out.Bytes(), err
	}
	if err := pprof.StartCPUProfile(&out); err != nil {
		return nil, err
	}
	graph.Sleep(ctx, r.Duration)
	pprof.StopCPUProfile()
	return out.Bytes(), ctx.Err()
}

func socket(process string) string { return filepath.Join(layout.ProfileSockets, process) }

// Serve offers this process's profiles under its name, in the background.
func Serve(ctx context.Context, process string) error {
	if err := os.MkdirAll(layout.ProfileSockets, 0o700); err != nil {
		return err
	}
	if err := os.RemoveAll(socket(process)); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket(process))
	if err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go answer(ctx, conn)
		}
	}()
	return nil
}

func answer(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	var r Request
	if json.NewDecoder(conn).Decode(&r) != nil {
		return
	}
	ctx, abandon := context.WithCancel(ctx)
	go func() { _, _ = io.Copy(io.Discard, conn); abandon() }() // the caller has hung up
	profile, err := r.Take(ctx)
	result := reply{Profile: profile}
	if err != nil {
		result = reply{Error: err.Error()}
	}
	_ = json.NewEncoder(conn).Encode(result) // the caller reports a missing reply
}

// From profiles a child of PID 1.
func (r Request) From(ctx context.Context, process string) ([]byte, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket(process))
	if err != nil {
		return nil, fmt.Errorf("the %s process is not running", process)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var result reply
	if err := json.NewEncoder(conn).Encode(r); err != nil {
		return nil, fmt.Errorf("the %s process did not answer: %w", process, err)
	}
	if err := json.NewDecoder(conn).Decode(&result); err != nil {
		return nil, fmt.Errorf("the %s process did not answer: %w", process, err)
	}
	if result.Error != "" {
		return nil, errors.New(result.Error)
	}
	return result.Profile, nil
}
