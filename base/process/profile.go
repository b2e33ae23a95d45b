package process

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/retry"
)

const maxProfileDuration = 10 * time.Minute

// A ProfileRequest asks for one pprof profile.
type ProfileRequest struct {
	Kind string
	// Duration is how long the CPU is sampled for.
	Duration time.Duration
}

// Check reports whether the request can be met.
func (r ProfileRequest) Check() error {
	switch r.Kind {
	case "heap", "allocs", "goroutine":
	case "cpu":
		if r.Duration <= 0 || r.Duration > maxProfileDuration {
			return fmt.Errorf("the duration is %s, and must be more than 0 and at most 10 minutes", r.Duration)
		}
	default:
		return fmt.Errorf("there is no profile %q; there are: cpu, heap, allocs, goroutine", r.Kind)
	}
	return nil
}

// Take profiles this process. The request must have been checked.
func (r ProfileRequest) Take(ctx context.Context) ([]byte, error) {
	var out bytes.Buffer
	if r.Kind != "cpu" {
		runtime.GC() // these profiles are as of the last collection
		err := pprof.Lookup(r.Kind).WriteTo(&out, 0)
		return out.Bytes(), err
	}
	if err := pprof.StartCPUProfile(&out); err != nil {
		return nil, err
	}
	retry.Sleep(ctx, r.Duration)
	pprof.StopCPUProfile()
	return out.Bytes(), ctx.Err()
}

// From profiles the named child of PID 1. The request must have been checked.
func (r ProfileRequest) From(ctx context.Context, child string) ([]byte, error) {
	return query{Profile: &r}.send(ctx, layout.DebugSockets, child)
}
