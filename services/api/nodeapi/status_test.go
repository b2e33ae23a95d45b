package nodeapi

import (
	"slices"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func TestTheTextsOfAStatusMatchItsDetails(t *testing.T) {
	r := report{
		StatusResponse: &nodev1.StatusResponse{Name: "a"},
		services:       []graph.Status{{Name: "dns", State: graph.Failed, LastError: "b\xffm"}},
	}
	r.describeProblems()
	r.warn(clockWarnings("no server")...)
	if len(r.ProblemDetails) != 1 || len(r.WarningDetails) != 1 || r.Ready {
		t.Fatalf("the status is %v", r.StatusResponse)
	}
	got := slices.Concat(r.Problems, r.Advice, r.Warnings)
	want := []string{"dns: b\ufffdm", `read "keelson --node a logs dns"`, "the clock may be wrong: no server"}
	details := []string{r.ProblemDetails[0].Message, r.ProblemDetails[0].Advice, r.WarningDetails[0].Message}
	if !slices.Equal(got, want) || !slices.Equal(details, want) {
		t.Errorf("the texts are %q and the details %q, want %q", got, details, want)
	}
}

func TestEtcdsStateIsDownWithoutAQuorum(t *testing.T) {
	for _, c := range []struct {
		self, leader string
		quorate      bool
		want         string
	}{
		{"w", "a", true, ""},
		{"a", "a", false, "down"},
		{"a", "a", true, "leader"},
		{"a", "b", true, "follower"},
	} {
		view := threeControllers()
		view.Self, view.Leader = c.self, c.leader
		view.Presence[c.self] = membership.Presence{Quorate: c.quorate}
		if got := etcdState(view, view.Members[c.self]); got != c.want {
			t.Errorf("%+v: the state is %q", c, got)
		}
	}
}

func TestAServiceIsListedWithItsCodeDescriptionAndGroup(t *testing.T) {
	all := []graph.Status{
		{Name: "network", State: graph.Starting, Detail: "no link"},
		{Name: "dns", Description: "d", Group: "g", State: graph.Waiting, BlockedOn: "network", Reason: "R"},
	}
	listed := toService(all, all[1])
	got := []string{listed.GetReason(), listed.GetDescription(), listed.GetGroup(), listed.GetCause()}
	if want := []string{"R", "d", "g", "dns waits for network: no link"}; !slices.Equal(got, want) {
		t.Errorf("it is listed with %q, want %q", got, want)
	}
}
