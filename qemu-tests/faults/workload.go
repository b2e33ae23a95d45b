package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
)

const registers = 3

// A workload uses ConfigMaps as registers. Each write names the value that it replaces, so they form
// one chain, and the loss of any link shows however late it comes.
type workload struct {
	Suite
	path    string
	log     *json.Encoder
	epoch   time.Time
	written atomic.Int64

	mu sync.Mutex
	// first has the values at the last check, and calls all since.
	first [registers]string
	calls []call
}

// Register names a ConfigMap. Each suite has its own, since its history begins with their first values.
func (s Suite) Register(i int) string { return fmt.Sprint(s.Name, "-register-", i) }

func newWorkload(t *testing.T, s Suite, path string) *workload {
	log, err := os.Create(path + ".jsonl")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { log.Close() })
	w := &workload{Suite: s, path: path, log: json.NewEncoder(log), epoch: time.Now()}
	for i := range w.first {
		w.first[i] = "0"
		graphtest.Eventually(t, s.Patience, func() error {
			_, err := s.Clients[0].Call(t.Context(), http.MethodPost, ledger.Objects,
				fmt.Sprintf(`{"metadata":{"name":%q},"data":{"value":"0"}}`, s.Register(i)))
			if hasStatus(err, http.StatusConflict) { // with an earlier try
				return nil
			}
			return err
		})
	}
	return w
}

func hasStatus(err error, code int) bool {
	return err != nil && strings.HasPrefix(err.Error(), fmt.Sprint(code, " "))
}

func (w *workload) do(ctx context.Context, c call) (call, error) {
	method, body := http.MethodGet, ""
	if c.Write {
		method, body = http.MethodPatch, fmt.Sprintf(
			`[{"op":"test","path":"/data/value","value":%q},{"op":"replace","path":"/data/value","value":%q}]`, c.Old,
			c.Value)
	}
	c.Began = time.Since(w.epoch)
	reply, err := w.Clients[c.Client%len(w.Clients)].Call(ctx, method, ledger.Objects+"/"+w.Register(c.Register), body)
	c.Ended, c.Outcome = time.Since(w.epoch), done
	var object struct{ Data struct{ Value string } }
	switch {
	case !c.Write && hasStatus(err, http.StatusNotFound): // it reads as "", which nobody writes
	case hasStatus(err, http.StatusUnprocessableEntity):
		c.Outcome, c.Error = refused, err.Error()
	case err != nil:
		c.Outcome, c.Error = unknown, err.Error()
	case !c.Write:
		err = json.Unmarshal(reply, &object)
		c.Value = object.Data.Value
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls = append(w.calls, c)
	logErr := w.log.Encode(c) // a call that failed is part of the history too
	return c, errors.Join(err, logErr)
}

// advance reads a register, and replaces what it read.
func (w *workload) advance(ctx context.Context, client, register int) (call, error) {
	read, err := w.do(ctx, call{Client: client, Register: register})
	if err != nil {
		return read, err
	}
	return w.do(ctx,
		call{Client: client, Register: register, Write: true, Old: read.Value, Value: fmt.Sprint(w.written.Add(1))})
}

// work has each client work twice over, until ctx ends.
func (w *workload) work(ctx context.Context, p *pace) {
	var working sync.WaitGroup
	for client := range 2 * len(w.Clients) {
		working.Go(func() {
			for more := true; more; {
				_, err := w.advance(ctx, client, rand.N(registers))
				more = p.rest(ctx, err)
			}
		})
	}
	working.Wait()
}

// check judges the calls since the last. It ends them with a write to each register by every client, after which none
// that is in doubt can take effect.
func (w *workload) check(t *testing.T) (tally Tally, err error) {
	var last [registers]string
	for i := range last {
		for client := range w.Clients {
			graphtest.Eventually(t, w.Patience, func() error {
				c, err := w.advance(t.Context(), client, i)
				if last[i] = c.Value; c.Outcome == done {
					return nil
				}
				return err
			})
		}
		verdict := checkRegister(w.calls, i, w.first[i], fmt.Sprintf("%s-register-%d.html", w.path, i))
		err = errors.Join(err, verdict)
	}
	for _, c := range w.calls {
		switch {
		case c.Outcome != done:
			tally.Failed++
		case c.Write:
			tally.Writes++
		default:
			tally.Reads++
		}
	}
	w.first, w.calls = last, nil
	return tally, err
}
