package boottime

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

func service(name string, started, ready int64, watches ...string) *nodev1.Service {
	return &nodev1.Service{
		Name:         name,
		Watches:      watches,
		FirstStarted: &durationpb.Duration{Seconds: started},
		FirstReady:   &durationpb.Duration{Seconds: ready},
	}
}

func TestTheCriticalPathFollowsTheLastWait(t *testing.T) {
	got := timeline([]*nodev1.Service{
		{Name: "unused", State: "off"},
		service("stuck", 1, 0),
		service("disk", 1, 5),
		service("network", 1, 3),
		service("api", 1, 2, "disk"),
		service("etcd", 2, 9, "network", "disk", "stuck"),
	})
	want := []Step{
		{Name: "api", Began: 1, Ready: 2, end: 9},
		{Name: "network", Began: 1, Ready: 3, end: 9},
		{Name: "disk", Began: 1, Ready: 5, Critical: true, end: 9},
		{Name: "etcd", After: "disk", Began: 5, Ready: 9, Critical: true, end: 9},
		{Name: "stuck", Began: 1, end: 9},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestABarShowsWhenAServiceStarted(t *testing.T) {
	for step, want := range map[Step]string{
		{Name: "a", Began: 2, Ready: 5, Critical: true, end: 40}: "a - 2.00 5.00 3.00 ..###",
		{Name: "b", After: "a", Began: 5, Ready: 5, end: 40}:     "b a 5.00 5.00 0.00 .....-",
		{Name: "c", Began: 5, end: 40}:                           "c - - - - not ready yet",
	} {
		if got := strings.Join(step.Cells(), " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
