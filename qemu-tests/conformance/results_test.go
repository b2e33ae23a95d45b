package conformance

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/localcluster"
)

const report = `[{"SpecReports": [
{"LeafNodeType": "SynchronizedBeforeSuite", "State": "passed"},
{"LeafNodeType": "It", "ContainerHierarchyTexts": ["[sig-apps] Job", ""], "LeafNodeText": "ends", "State": "passed"},
{"LeafNodeType": "It", "ContainerHierarchyTexts": ["[sig-apps] Job"], "LeafNodeText": "waits",
 "State": "timedout", "Failure": {"Message": "too\n slow"}},
{"LeafNodeType": "It", "ContainerHierarchyTexts": ["[sig-node] Pod"], "LeafNodeText": "starts", "State": "interrupted"},
{"LeafNodeType": "It", "ContainerHierarchyTexts": ["[sig-node] Pod"], "LeafNodeText": "stops", "State": "skipped"}]}]`

func TestARunIsResumedAndOnlyWhatPassedCountsAsPassed(t *testing.T) {
	specs := []Spec{
		{Name: "[sig-apps] Job ends"},
		{Name: "[sig-apps] Job waits", Kernel: "It needs cgroups."},
		{Name: "[sig-node] Pod starts"},
		{Name: "[sig-node] Pod stops", Kernel: "It sets a sysctl."},
	}
	file := filepath.Join(t.TempDir(), "results.json")
	resumed := func(driver localcluster.DriverName, outcomes []Outcome) *Results {
		before, err := Open(file)
		check(t, err)
		check(t, before.Record(driver, outcomes))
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
	results := resumed(localcluster.Namespaces, outcomes)
	if notRun, failed := results.Left(specs); !slices.Equal(notRun, specs[2:]) || !slices.Equal(failed, specs[1:2]) {
		t.Errorf("not run: %v; failed: %v", notRun, failed)
	}
	shows(results, "apps 1 1 0 2 0 node 0 0 2 0 0 all 1 1 2 2 0 Failed: [sig-apps] Job waits too slow")
	results = resumed(localcluster.QEMU, []Outcome{{Spec: specs[1], Passed: true}})
	shows(results, "all 2 0 2 1 1 Ran under QEMU: [sig-apps] Job waits It needs cgroups. "+
		"Passed only when run again: [sig-apps] Job waits too slow")
}

func TestASuiteThatCannotBeSetUpIsAnError(t *testing.T) {
	_, err := ReadReport([]byte(`[{"SpecReports": [{"LeafNodeType": "SynchronizedBeforeSuite",
		"State": "failed", "Failure": {"Message": "connection refused"}}]}]`))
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
