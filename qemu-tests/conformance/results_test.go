package conformance

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const report = `[{"SpecReports": [
{"LeafNodeType": "SynchronizedBeforeSuite", "State": "passed"},
{"LeafNodeType": "It", "ContainerHierarchyTexts": ["[sig-apps] Job", ""], "LeafNodeText": "ends", "State": "passed"},
{"LeafNodeType": "It", "ContainerHierarchyTexts": ["[sig-apps] Job"], "LeafNodeText": "waits", "State": "timedout", "Failure": {"Message": "too\n slow"}},
{"LeafNodeType": "It", "ContainerHierarchyTexts": ["[sig-node] Pod"], "LeafNodeText": "starts", "State": "interrupted"},
{"LeafNodeType": "It", "ContainerHierarchyTexts": ["[sig-node] Pod"], "LeafNodeText": "stops", "State": "skipped"}]}]`

func TestARunIsResumedAndOnlyWhatPassedCountsAsPassed(t *testing.T) {
	specs := []Spec{{Name: "[sig-apps] Job ends"}, {Name: "[sig-apps] Job waits"}, {Name: "[sig-node] Pod starts"}, {Name: "[sig-node] Pod stops"}}
	file := filepath.Join(t.TempDir(), "results.json")
	resumed := func(outcomes []Outcome) *Results {
		before, err := Open(file)
		check(t, err)
		check(t, before.Record(outcomes))
		after, err := Open(file)
		check(t, err)
		return after
	}
	shows := func(r *Results, want string) {
		t.Helper()
		if table := strings.Join(strings.Fields(r.Table(specs)), " "); !strings.HasSuffix(table, want) {
			t.Errorf("the table is %q, and should end with %q", table, want)
		}
	}
	outcomes, err := ReadReport([]byte(report))
	check(t, err)
	results := resumed(outcomes)
	if notRun, failed := results.Left(specs); !slices.Equal(notRun, specs[2:]) || !slices.Equal(failed, specs[1:2]) {
		t.Errorf("not run: %v; failed: %v", notRun, failed)
	}
	shows(results, "apps 1 1 0 node 0 0 2 all 1 1 2 Failed: [sig-apps] Job waits too slow")
	shows(resumed([]Outcome{{Spec: specs[1], Passed: true}}), "all 2 0 2 Passed only when run again: [sig-apps] Job waits too slow")
}

func TestASuiteThatCannotBeSetUpIsAnError(t *testing.T) {
	_, err := ReadReport([]byte(`[{"SpecReports": [{"LeafNodeType": "SynchronizedBeforeSuite", "State": "failed", "Failure": {"Message": "connection refused"}}]}]`))
	if err == nil || !strings.Contains(err.Error(), "connection refused") {
		t.Errorf("the error is %v", err)
	}
}

func check(t testing.TB, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}
