package faults

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/anishathalye/porcupine"
)

// An outcome is all that a client knows of its call.
type outcome string

const (
	done    outcome = "done"
	refused outcome = "refused"
	// unknown may have taken effect, or may yet.
	unknown outcome = "unknown"
)

// A call reads Value from a register, or with Write replaces Old by Value. No two writes have the same value.
type call struct {
	Client   int           `json:"client"`
	Register int           `json:"register"`
	Write    bool          `json:"write,omitempty"`
	Old      string        `json:"old,omitempty"`
	Value    string        `json:"value"`
	Began    time.Duration `json:"began"`
	Ended    time.Duration `json:"ended"`
	Outcome  outcome       `json:"outcome"`
	Error    string        `json:"error,omitempty"`
}

// ErrNotLinearizable says that no order of the calls explains what they returned: a write was lost, or a read was
// stale.
var ErrNotLinearizable = errors.New("the history is not linearizable")

// operations leaves out a write of unknown outcome whose value nobody read. That changes no verdict, since
// it can be taken never to have happened, and each that is left in doubles the checker's work.
func operations(calls []call, register int) (ops []porcupine.Operation) {
	seen := map[string]bool{}
	for _, c := range calls {
		seen[c.Value] = seen[c.Value] || !c.Write && c.Outcome == done
	}
	for _, c := range calls {
		op := porcupine.Operation{ClientId: c.Client, Input: c, Call: int64(c.Began), Return: int64(c.Ended)}
		if c.Outcome == unknown {
			op.Return = math.MaxInt64
		}
		if c.Register == register && (c.Outcome == done || c.Outcome == unknown && c.Write && seen[c.Value]) {
			ops = append(ops, op)
		}
	}
	return ops
}

// checkRegister writes a picture of a history that fails.
func checkRegister(calls []call, register int, first, picture string) error {
	model := porcupine.Model{
		Init: func() any { return first },
		Step: func(state, input, _ any) (bool, any) {
			c := input.(call)
			return c.Write && state == c.Old || !c.Write && state == c.Value, c.Value
		},
		DescribeOperation: func(input, _ any) string {
			if c := input.(call); c.Write {
				return c.Old + " → " + c.Value
			}
			return "read " + input.(call).Value
		},
	}
	switch result, info := porcupine.CheckOperationsVerbose(model, operations(calls, register), 5*time.Minute); result {
	case porcupine.Ok:
		return nil
	case porcupine.Illegal:
		return errors.Join(
			fmt.Errorf("%w; see %s", ErrNotLinearizable, picture),
			porcupine.VisualizePath(model, info, picture),
		)
	default:
		return errors.New("the checker ran out of time")
	}
}
