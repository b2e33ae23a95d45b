package graph

import (
	"context"
	"io"
	"log/slog"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
)

func TestAStatusHasTheMostExactReason(t *testing.T) {
	const own, ofTrouble, ofFailure reason.Code = "Own", "OfTrouble", "OfFailure"
	coded := ofTrouble.Wrap(io.EOF)
	for name, c := range map[string]struct {
		status       Status
		trouble      error
		failure, own reason.Code
		want         reason.Code
	}{
		"running after a failure": {status: Status{State: Running}, failure: ofFailure, own: own},
		"off":                     {status: Status{State: Off}, own: own},
		"waiting":                 {status: Status{State: Waiting}, own: own, want: reason.ServiceWaiting},
		"stopping":                {status: Status{State: Stopping}, trouble: coded, want: reason.ServiceStopping},
		"stopped":                 {status: Status{State: Stopped}, own: own, want: reason.ServiceStopping},

		"failed with a code":    {status: Status{State: Failed}, failure: ofFailure, own: own, want: ofFailure},
		"failed with a default": {status: Status{State: Failed}, own: own, want: own},
		"failed with neither":   {status: Status{State: Failed}, want: reason.ServiceFailed},

		"degraded with a code":    {status: Status{State: Degraded}, trouble: coded, own: own, want: ofTrouble},
		"degraded with a default": {status: Status{State: Degraded}, trouble: io.EOF, own: own, want: own},
		"degraded after a failure": {
			status:  Status{State: Degraded},
			trouble: io.EOF,
			failure: ofFailure,
			want:    reason.ServiceDegraded,
		},
		"missing a watched value": {
			status: Status{State: Degraded, BlockedOn: "other"},
			own:    own,
			want:   reason.ServiceWaiting,
		},

		"starting":              {status: Status{State: Starting}, own: own, want: reason.ServiceStarting},
		"starting with trouble": {status: Status{State: Starting}, trouble: io.EOF, own: own, want: own},
		"starting again":        {status: Status{State: Starting, LastError: "x"}, failure: ofFailure, want: ofFailure},
		"starting again with trouble": {
			status:  Status{State: Starting, LastError: "x"},
			trouble: coded,
			failure: ofFailure,
			want:    ofTrouble,
		},
	} {
		n := node{Service: Service{Reason: c.own}, status: c.status, lastReason: c.failure}
		n.run = &run{trouble: c.trouble}
		if got := n.reason(); got != c.want {
			t.Errorf("%s: the reason is %q, want %q", name, got, c.want)
		}
	}
}

func TestAServiceIsDescribedBeforeTheGraphRuns(t *testing.T) {
	service := Service{Name: "a", Description: "Does it", Run: func(context.Context) error { return nil }}
	g, err := New(func(string) *slog.Logger { return nil }, InGroup("Group", service)...)
	if err != nil {
		t.Fatal(err)
	}
	all, _ := g.Statuses()
	if s := all[0]; s.Description != "Does it" || s.Group != "Group" || s.Reason != reason.ServiceWaiting {
		t.Errorf("the status is %+v", s)
	}
}
