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

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/cli/localcluster"
)

var resultsFormat = atomicfile.Format[map[string]Result]{Name: "keelson-conformance", Version: 1}

// A Result is what has become of a spec. One that has not been run to its end has none.
type Result struct {
	Passed bool `json:"passed"`
	// Driver is that of the local cluster on which it last ran. It is empty for any other cluster.
	Driver localcluster.DriverName `json:"driver,omitempty"`
	// Seconds is how long that run took.
	Seconds int `json:"seconds"`
	// Failures has the message of each run that failed, also if a later one passed.
	Failures []string `json:"failures,omitempty"`
}

// Results are those of one build or one cluster, by the spec's name. They are kept in a file.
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

// Record keeps outcomes, and the driver of the cluster that they came from.
func (r *Results) Record(driver localcluster.DriverName, outcomes []Outcome) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, o := range outcomes {
		result := r.byName[o.Name]
		result.Passed, result.Driver, result.Seconds = o.Passed, driver, int(o.Took.Seconds())
		if !o.Passed {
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

// Table counts the specs of each SIG, by their result and by where they ran. It then names those that ran
// under QEMU, and every one that has ever failed.
func (r *Results) Table(specs []Spec) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	bySIG := map[string][]Spec{}
	for _, s := range specs {
		bySIG[s.SIG()] = append(bySIG[s.SIG()], s)
	}
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "SIG\tPASSED\tFAILED\tNOT RUN\tIN NAMESPACES\tUNDER QEMU")
	for _, sig := range slices.Sorted(maps.Keys(bySIG)) {
		fmt.Fprintln(w, r.row(sig, bySIG[sig]))
	}
	fmt.Fprintln(w, r.row("all", specs))
	_ = w.Flush() // a Builder takes everything

	for _, s := range specs {
		if r.byName[s.Name].Driver == localcluster.QEMU {
			fmt.Fprintf(&out, "\nRan under QEMU: %s\n    %s\n", s.Name, s.Kernel)
		}
	}
	for _, s := range specs {
		result := r.byName[s.Name]
		if len(result.Failures) == 0 {
			continue
		}
		state := "Failed"
		if result.Passed {
			state = "Passed only when run again"
		}
		last := result.Failures[len(result.Failures)-1]
		fmt.Fprintf(&out, "\n%s: %s\n    %.300s\n", state, s.Name, strings.Join(strings.Fields(last), " "))
	}
	return out.String()
}

func (r *Results) row(name string, specs []Spec) string {
	var passed, failed, notRun int
	ranOn := map[localcluster.DriverName]int{}
	for _, s := range specs {
		result, ran := r.byName[s.Name]
		switch {
		case !ran:
			notRun++
		case result.Passed:
			passed++
		default:
			failed++
		}
		ranOn[result.Driver]++
	}
	return fmt.Sprintf("%s\t%d\t%d\t%d\t%d\t%d",
		name, passed, failed, notRun, ranOn[localcluster.Namespaces], ranOn[localcluster.QEMU])
}
