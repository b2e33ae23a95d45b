package nodeapi

import (
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/storage/disk"
)

func TestADiskThatFailsIsSaidToBeUntouched(t *testing.T) {
	const want = `nothing has been reformatted; check the disk with "keelson --node a logs kernel"`
	service := new(disk.Disk).Service(nil, nil)
	if got := advise(service.Reason, "a", service.Name); !strings.Contains(got, want) {
		t.Errorf("the advice is %q", got)
	}
}

func TestAdviceNamesTheNodeAndTheService(t *testing.T) {
	for _, c := range []struct {
		code       reason.Code
		node, want string
	}{
		{reason.ServiceStarting, "a", `wait; if it lasts, read "keelson --node a logs dns"`},
		{reason.ServiceFailed, "", `read "keelson logs dns"`},
		{"OfALaterRelease", "a", `read "keelson --node a logs dns"`},
	} {
		if got := advise(c.code, c.node, "dns"); got != c.want {
			t.Errorf("%s: the advice is %q, want %q", c.code, got, c.want)
		}
	}
}

func TestOnlyRootCausesAreProblems(t *testing.T) {
	got := problems([]graph.Status{
		{Name: "clock", State: graph.Running},
		{Name: "state", State: graph.Failed, LastError: "boom", Reason: reason.SystemDiskFailed},
		{Name: "identity", State: graph.Waiting, BlockedOn: "state", Reason: reason.ServiceWaiting},
		{Name: "dns", State: graph.Degraded, Detail: "slow"},
	})
	want := []condition{
		{code: reason.SystemDiskFailed, message: "state: boom", service: "state"},
		{code: reason.ServiceFailed, message: "dns: slow", service: "dns"},
	}
	if !slices.Equal(got, want) {
		t.Errorf("the problems are %v, want %v", got, want)
	}
}
