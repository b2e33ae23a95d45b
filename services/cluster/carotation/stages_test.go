package carotation

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestWhichRotationsAreRefused(t *testing.T) {
	learner := map[string]*membership.Member{"b": {Name: "b", EtcdID: "2", Roles: []string{config.Controller}}}
	leaving := map[string]*membership.Member{"b": {Name: "b", EtcdID: "2", Voter: true}}
	rotating := membership.Keys{Rotation: membership.Rotation{Stage: membership.IssueNew, CAs: []string{"etcd"}}}
	for _, c := range []struct {
		list                      membership.List
		names, intermediate, want string
	}{
		{want: "name one or more of"},
		{names: "node nonsense", want: `there is no CA "nonsense"`},
		{names: "node", intermediate: "x", want: "only the kubernetes CA"},
		{names: "kubernetes", intermediate: "x", want: "not usable"},
		{names: "node", list: membership.List{Keys: rotating}, want: "a rotation of etcd is still under way"},
		{names: "node", list: membership.List{Members: learner}, want: "b is joining or leaving"},
		{names: "node", list: membership.List{Members: leaving}, want: "b is joining or leaving"},
	} {
		_, _, err := firstStage(c.list, strings.Fields(c.names), []byte(c.intermediate))
		if _, refused := errors.AsType[*membership.Refusal](err); !refused || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want a refusal with %q, got %v", c.want, err)
		}
	}
}

func TestWhatARotationDoesToTokensAndPods(t *testing.T) {
	for name, want := range map[string]struct{ deletesTokens, podsAffected bool }{
		ClusterKey:                 {true, false},
		string(pki.Node):           {true, false},
		string(pki.Etcd):           {false, false},
		string(pki.Kubernetes):     {false, true},
		string(pki.FrontProxy):     {false, true},
		string(pki.ServiceAccount): {false, true},
	} {
		first, _, err := firstStage(membership.List{}, []string{name}, nil)
		if err != nil {
			t.Fatal(err)
		}
		second := nextStage(first)
		early, last := deletesTokens(first) || deletesTokens(second), deletesTokens(nextStage(second))
		if early || last != want.deletesTokens || podsAffected(second) != want.podsAffected {
			t.Errorf("%s: tokens go early: %t, at the end: %t; pods wait: %t", name, early, last, podsAffected(second))
		}
	}
}

func TestWhenANodeMayReportItsStep(t *testing.T) {
	worker, joining := &membership.Member{}, &membership.Member{Roles: []string{config.Controller}}
	starting := func(name string, since time.Duration) graph.Status {
		return graph.Status{Name: name, State: graph.Starting, Since: time.Now().Add(-since)}
	}
	hasRoles := graph.Status{Name: membership.Name, State: graph.Running}
	heldBack := []graph.Status{starting(membership.Name, 0), starting("kubernetes", 0)}
	for name, c := range map[string]struct {
		self *membership.Member
		all  []graph.Status
		want bool
	}{
		"all works":                 {worker, []graph.Status{{Name: kubelink.Kubelet, State: graph.Running}}, true},
		"the kubelet starts":        {worker, []graph.Status{starting(kubelink.Kubelet, time.Hour)}, false},
		"its Node is not ready yet": {worker, []graph.Status{starting(kubelink.Node, 0)}, false},
		"its Node stays unready":    {worker, []graph.Status{starting(kubelink.Node, time.Hour)}, true},
		"a controller that joins":   {joining, heldBack, true},
		"a worker that boots":       {worker, heldBack, false},
		"a worker that is promoted": {joining, []graph.Status{hasRoles, heldBack[1]}, false},
	} {
		if err := checkWorks(c.all, c.self, 1); (err == nil) != c.want {
			t.Errorf("%s: the error is %v", name, err)
		}
	}
}
