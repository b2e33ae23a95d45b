package conformance

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A Spec is one of upstream's tests.
type Spec struct {
	Name string
	// Serial says that nothing may run beside it.
	Serial bool
	// Kernel says why it needs cgroups or a kernel of the node's own. It is empty if it runs in namespaces.
	Kernel string
	// Takes is about how long it runs, if that is much longer than most.
	Takes time.Duration
}

var sigLabel = regexp.MustCompile(`\[sig-([a-z-]+)\]`)

// SIG returns the group that owns it.
func (s Spec) SIG() string {
	if match := sigLabel.FindStringSubmatch(s.Name); match != nil {
		return match[1]
	}
	return "none"
}

// An Outcome is the end of one run of a spec.
type Outcome struct {
	Spec
	Passed  bool
	Failure string
	Took    time.Duration
}

// ReadReport returns the outcomes in a JSON report of Ginkgo's. A spec that was skipped or interrupted has none.
// It is an error if the suite could not be set up.
func ReadReport(data []byte) (outcomes []Outcome, err error) {
	var suites []struct {
		SpecReports []struct {
			ContainerHierarchyTexts           []string
			LeafNodeType, LeafNodeText, State string
			IsSerial                          bool
			RunTime                           time.Duration
			Failure                           struct{ Message, ForwardedPanic string }
		}
	}
	if err := json.Unmarshal(data, &suites); err != nil {
		return nil, fmt.Errorf("read the suite's report: %w", err)
	}
	for _, suite := range suites {
		for _, r := range suite.SpecReports {
			failed := slices.Contains([]string{"failed", "panicked", "timedout", "aborted"}, r.State)
			texts := slices.Concat(r.ContainerHierarchyTexts, []string{r.LeafNodeText})
			name := strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), " ")
			switch {
			case r.LeafNodeType == "It" && (failed || r.State == "passed"):
				outcomes = append(outcomes, Outcome{
					Spec:    Spec{Name: name, Serial: r.IsSerial || strings.Contains(name, "[Serial]")},
					Passed:  !failed,
					Failure: r.Failure.Message + r.Failure.ForwardedPanic,
					Took:    r.RunTime,
				})
			case failed:
				err = fmt.Errorf("the suite's %s failed: %s", r.LeafNodeType, r.Failure.Message)
			}
		}
	}
	return outcomes, err
}
