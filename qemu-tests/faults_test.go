//go:build qemu

package qemutests

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// byName has the web pod look its own Service up, and call it. It allows that call only 5 s, so lookUp leaves it out.
const (
	byName = "/dial?protocol=http&host=web&port=80&request=hostname"
	lookUp = byName + "&tries=0"
)

func (n *node) recoversFromKillsAndLostLeases(t *testing.T) {
	containers := func() string {
		return n.kubectl(t, "get", "pods", "-o", "jsonpath={range ..containerStatuses[*]}{.name} {.containerID} {.restartCount} {.state.running.startedAt}\n{end}")
	}
	before, pid := containers(), n.Services(t)["kubernetes"].PID
	defer throughout(t, "Service traffic", func() error { return n.reachWeb(t, "/hostname", "web-") })()
	defer throughout(t, "the node API", func() error { _, err := n.Try(t.Context(), "status"); return err })()

	stopLookups := throughout(t, "DNS", func() error { return n.reachWeb(t, lookUp, "{}") })
	for _, service := range []string{"consensus", "containerd"} {
		n.kill(t, service)
		n.AwaitReady(t)
	}
	for _, service := range []string{"scheduler", "controller-manager"} {
		n.takeLease(t, service)
	}
	stopLookups()
	services := n.Services(t)
	equal(t, "the kubernetes process", services["kubernetes"].PID, pid)
	// A node that is starved of CPU may also miss a renewal, and is then right to end the term.
	log := n.Run(t, "logs", "init")
	for name, want := range map[string]int{"apiserver": 0, "kubelet": 0, "proxy": 0, "dns": 0, "scheduler": 1, "controller-manager": 1} {
		missed := strings.Count(log, name+" failed: could not renew the lease")
		if got := services[name].Restarts; got < want || got > want+missed {
			t.Errorf("%s has restarted %d times, %d of them for a missed renewal; want %d", name, got, missed, want)
		}
	}

	if n.kill(t, "kubernetes").PID == pid {
		t.Error("the kubernetes process has its old PID")
	}
	graphtest.Eventually(t, n.Patience, func() error { return n.reachWeb(t, byName, `"responses":["web-`) })
	n.AwaitReady(t)
	// A service is degraded, rather than starting, only once it is ready: DNS, when it has resolved a Service.
	if _, since, _ := strings.Cut(n.Run(t, "logs", "init"), "kubernetes failed"); !strings.Contains(since, "dns is degraded: it waits for apiserver") {
		t.Errorf("DNS did not answer before the apiserver was back:%s", since)
	}

	// A new pod needs every component, and by then the kubelet has reported on the old ones.
	n.kubectl(t, "run", "after", "--image=imported.test/busybox:1", "--restart=Never", "--", "sleep", "0")
	n.Await(t, "Succeeded", "kubectl", "get", "pod", "after", "-o", "jsonpath={.status.phase}")
	n.kubectl(t, "delete", "pod", "after")
	equal(t, "the containers", containers(), before)
}

// throughout repeats a check, which must hold every time, until stop is called.
// It rests longer after a slow check, lest it starve the emulated node that it watches.
func throughout(t *testing.T, what string, check func() error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for more := true; more; {
			began := time.Now()
			if err := check(); err != nil && t.Context().Err() == nil {
				t.Errorf("%s was interrupted: %v", what, err)
			}
			more = graph.Sleep(ctx, min(max(4*time.Since(began), 2*time.Second), 10*time.Second))
		}
	})
	t.Cleanup(running.Wait)
	return func() { cancel(); running.Wait() }
}

// kill kills a service's process, and returns the service once it runs again.
func (n *node) kill(t *testing.T, service string) clitest.Service {
	t.Helper()
	before := n.Services(t)[service]
	// The kill may take down the very exec that sends it.
	_, err := n.Try(t.Context(), "kubectl", "exec", "probe", "--", "kill", "-9", fmt.Sprint(before.PID))
	t.Logf("killed %s: %v", service, err)
	after := n.AwaitService(t, service, func(s clitest.Service) bool { return s.Restarts > before.Restarts && s.State == "running" })
	if !strings.Contains(after.LastError, "killed by SIGKILL") {
		t.Errorf("the cause for %s is given as %q", service, after.LastError)
	}
	n.Shows(t, after.LastError, "services")
	return after
}

func (n *node) takeLease(t *testing.T, service string) {
	t.Helper()
	before := n.Services(t)[service].Restarts
	n.TakeLease(t, "kube-"+service, 15)
	after := n.AwaitService(t, service, func(s clitest.Service) bool { return s.Restarts > before })
	if !strings.Contains(after.LastError, "lease kube-system/kube-"+service) {
		t.Errorf("the cause for %s is given as %q", service, after.LastError)
	}
	n.Await(t, "controller-1", "kubectl", "-n", "kube-system", "get", "lease", "kube-"+service, "-o", "jsonpath={.spec.holderIdentity}")
	n.AwaitService(t, service, func(s clitest.Service) bool { return s.State == "running" && s.Detail == "" })
}
