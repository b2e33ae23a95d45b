package kubernetes

import (
	"context"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func newTestView(t *testing.T) *View {
	v := NewView()
	v.expect(kubelink.Services())
	v.Follow(t.Context(), graphtest.Run(t, graph.Service{Name: Name, Run: func(context.Context) error { return nil }}))
	return v
}

func status(v *View, name string) graph.Status {
	all, _ := v.Statuses()
	s, _ := graph.Find(all, name)
	return s
}

func TestAServiceHasItsDescriptionAndItsReasonInEveryState(t *testing.T) {
	v, process := newTestView(t), &link{}
	expect := func(name string, state graph.State, code reason.Code) {
		t.Helper()
		s := status(v, name)
		if s.State != state || s.Reason != code || s.Description == "" || s.Group != kubelink.Group {
			t.Errorf("the status is %+v; want %s, %q", s, state, code)
		}
	}
	expect(kubelink.Kubelet, graph.Waiting, reason.ServiceWaiting)

	reported := []graph.Status{{Name: kubelink.Kubelet, State: graph.Degraded, Reason: "Exact"}}
	v.update(process, kubelink.Config{}, reported)
	expect(kubelink.Kubelet, graph.Degraded, "Exact")
	expect(kubelink.APIServer, graph.Off, "")

	v.detach(process)
	expect(kubelink.Kubelet, graph.Waiting, reason.ServiceWaiting)
	expect(kubelink.APIServer, graph.Waiting, reason.ServiceWaiting)
}

func TestAServicesHistoryOutlastsItsProcess(t *testing.T) {
	v, first, second := newTestView(t), &link{}, &link{}
	report := func(process *link, s graph.Status) {
		s.Name = kubelink.Kubelet
		v.update(process, kubelink.Config{}, []graph.Status{s})
	}
	report(first, graph.Status{State: graph.Running, Restarts: 2, LastError: "boom", FirstStarted: 1, FirstReady: 2})
	v.detach(first)
	report(second, graph.Status{State: graph.Waiting})
	if s := status(v, kubelink.Kubelet); s.Restarts != 2 {
		t.Errorf("before its next start, the status is %+v", s)
	}
	report(second, graph.Status{State: graph.Running, FirstStarted: 8, FirstReady: 9})
	v.detach(first) // the end of an earlier process may be noticed late
	s := status(v, kubelink.Kubelet)
	if s.State != graph.Running || s.Restarts != 3 || s.LastError != "boom" || s.FirstReady != 2 {
		t.Errorf("after its next start, the status is %+v", s)
	}
}
