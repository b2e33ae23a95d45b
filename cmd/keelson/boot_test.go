package main

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

func TestTheCriticalPathFollowsTheLastWait(t *testing.T) {
	service := func(name string, started, ready int64, watches ...string) *nodev1.Service {
		return &nodev1.Service{
			Name:         name,
			Watches:      watches,
			FirstStarted: &durationpb.Duration{Seconds: started},
			FirstReady:   &durationpb.Duration{Seconds: ready},
		}
	}
	got := timeline([]*nodev1.Service{
		service(
			"stuck",
			1,
			0,
		),
		service("disk", 1, 5),
		service("network", 1, 3),
		service("api", 1, 2, "disk"),
		service("etcd", 2, 9, "network", "disk", "stuck"),
	})
	want := []bootRow{
		{"api", "", 1, 2, false, 9},
		{"network", "", 1, 3, false, 9},
		{"disk", "", 1, 5, true, 9},
		{"etcd", "disk", 5, 9, true, 9},
		{"stuck", "", 1, 0, false, 9},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}
