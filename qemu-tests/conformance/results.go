// Package conformance runs upstream's conformance specs. "make conformance"
// starts it, and docs/conformance.md gives the method.
package conformance

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"

	"github.com/keelson-os/keelson/durable"
)

var resultsFormat = durable.Format[map[string]Result]{Name: "keelson-conformance", Version: 1}

// A Result is what has become of a spec. One that has not been run to its end has none.
type Result struct {
	Passed bool `json:"passed"`
	// Failures has the message of each run that failed, also if a later one passed.
	Failures []string `json:"failures,omitempty"`
}

// Results are those of one cluster, by the spec's name. They are kept in a file.
type Results struct {
	file   string
	mu     sync.Mutex
	byName map[string]Result
}

// Open reads the results in a file, which need not exist.
func Open(file string) (*Results, error) {
	byName, err := resultsFormat.Load(file)
	if errors.Is(err, fs.ErrNotExist) {
		byName, err = map[string]Result{}, nil
	}
	return &Results{file: file, byName: byName}, err
}

// Record keeps outcomes.
func (r *Results) Record(outcomes []Outcome) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, o := range outcomes {
		result := r.byName[o.Name]
		if result.Passed = o.Passed; !o.Passed {
			result.Failures = append(result.Failures, o.Failure)
		}
		r.byName[o.Name] = result
	}
	return resultsFormat.Save(r.file, r.byName)
}

// Left returns those of the specs that have not passed.
func (r *Results) Left(specs []Spec) (notRun, failed []Spec) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range specs {
		if result, ok := r.byName[s.Name]; !ok {
			notRun = append(notRun, s)
		} else if !result.Passed {
			failed = append(failed, s)
		}
	}
	return notRun, failed
}

// Table counts the specs of each SIG, and then names every one that has ever failed.
func (r *Results) Table(specs []Spec) string {
	bySIG := map[string][]Spec{}
	for _, s := range specs {
		bySIG[s.SIG()] = append(bySIG[s.SIG()], s)
	}
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "SIG\tPASSED\tFAILED\tNOT RUN")
	row := func(name string, specs []Spec) {
		notRun, failed := r.Left(specs)
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\n", name, len(specs)-len(failed)-len(notRun), len(failed), len(notRun))
	}
	for _, sig := range slices.Sorted(maps.Keys(bySIG)) {
		row(sig, bySIG[sig])
	}
	row("all", specs)
	_ = w.Flush() // a Builder takes everything

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range specs {
		if result := r.byName[s.Name]; len(result.Failures) > 0 {
			state := map[bool]string{true: "Passed only when run again", false: "Failed"}[result.Passed]
			fmt.Fprintf(&out, "\n%s: %s\n    %.300s\n", state, s.Name, strings.Join(strings.Fields(result.Failures[len(result.Failures)-1]), " "))
		}
	}
	return out.String()
}
