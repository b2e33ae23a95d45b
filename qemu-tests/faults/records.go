package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
)

// ErrRecordLost says that a volume lacks a record which its pod had synced and acknowledged.
var ErrRecordLost = errors.New("an acknowledged record is lost")

// A record was acknowledged as the line of that number, counted from 1.
type record struct {
	number int
	text   string
}

func (r record) line() string { return strconv.Itoa(r.number) + " " + r.text + "\n" }

// checkVolume allows records that were not acknowledged, since their answers may have been lost.
func checkVolume(stored string, acknowledged []record) error {
	lines := strings.SplitAfter(stored, "\n")
	var lost []record
	for _, r := range acknowledged {
		if r.number < 1 || r.number > len(lines) || lines[r.number-1] != r.line() {
			lost = append(lost, r)
		}
	}
	if len(lost) > 0 {
		return fmt.Errorf("%w: %d of %d, first %q", ErrRecordLost, len(lost), len(acknowledged), lost[0].line())
	}
	return nil
}

// A dictation has the scribes write to each other's volumes, and remembers what they acknowledged.
type dictation struct {
	Suite

	mu sync.Mutex
	// acknowledged has all records since the cluster was made, by scribe. The tally begins anew with each check.
	acknowledged map[string][]record
	tally        Tally
}

// newDictation returns once every scribe has reached every other.
func newDictation(t *testing.T, s Suite) *dictation {
	d := &dictation{Suite: s, acknowledged: map[string][]record{}}
	d.awaitCalls(t)
	d.tally = Tally{}
	return d
}

func (d *dictation) ask(ctx context.Context, from, to Scribe) error {
	text := strconv.FormatUint(rand.Uint64(), 36)
	number, err := from.Ask(ctx, to, text)
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.tally.FailedRecords++
		return err
	}
	d.tally.Records++
	d.acknowledged[to.Name] = append(d.acknowledged[to.Name], record{number, text})
	return nil
}

// others begins with the scribe after the ith.
func (d *dictation) others(i int) (others []Scribe) {
	for step := 1; step < len(d.Scribes); step++ {
		others = append(others, d.Scribes[(i+step)%len(d.Scribes)])
	}
	return others
}

// work has each scribe call the others, until ctx ends.
func (d *dictation) work(ctx context.Context, p *pace) {
	var working sync.WaitGroup
	for i, from := range d.Scribes {
		working.Go(func() {
			for others, more := d.others(i), true; more; {
				more = p.rest(ctx, d.ask(ctx, from, others[rand.N(len(others))]))
			}
		})
	}
	working.Wait()
}

func (d *dictation) awaitCalls(t *testing.T) {
	for i, from := range d.Scribes {
		for _, to := range d.others(i) {
			graphtest.Eventually(t, d.Patience, func() error { return d.ask(t.Context(), from, to) })
		}
	}
}

// check waits until every scribe reaches every other again, and then looks for all records, however old.
func (d *dictation) check(t *testing.T) (Tally, error) {
	d.awaitCalls(t)
	var errs []error
	for _, s := range d.Scribes {
		var stored string
		graphtest.Eventually(t, d.Patience, func() (err error) {
			stored, err = s.Records(t.Context())
			return err
		})
		if err := checkVolume(stored, d.acknowledged[s.Name]); err != nil {
			errs = append(errs, fmt.Errorf("the volume of %s: %w", s.Name, err))
		}
	}
	tally := d.tally
	d.tally = Tally{}
	return tally, errors.Join(errs...)
}
