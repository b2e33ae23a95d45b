package clitest

import (
	"testing"

	"github.com/keelson-os/keelson/api/reason"
)

func TestAClusterIsSettledOnlyWithoutWarningsOfAnyRelease(t *testing.T) {
	coded := func(code reason.Code) Status {
		return Status{State: "ready", Etcd: "follower", WarningDetails: []Condition{{Reason: code}}}
	}
	worded := func(text string) Status { return Status{State: "ready", Etcd: "follower", Warnings: []string{text}} }
	for name, c := range map[string]struct {
		third Status
		want  bool
	}{
		"another warning":           {coded(reason.VersionOnTrial), true},
		"a disconnected controller": {coded(reason.ControllerDisconnected), false},
		"the same, in words":        {worded("the controller a is out of touch"), false},
		"a full etcd":               {coded(reason.EtcdNearQuota), false},
		"a node that is not ready":  {Status{State: "not-ready", Etcd: "follower"}, false},
		"a second leader":           {Status{State: "ready", Etcd: "leader"}, false},
	} {
		nodes := []Status{{State: "ready", Etcd: "leader"}, {State: "ready", Etcd: "follower"}, c.third}
		if got := allConnected(nodes, 3) && threeVoters(nodes); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
