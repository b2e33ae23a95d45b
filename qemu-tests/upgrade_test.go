//go:build qemu

package qemutests

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/image"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

const replicated = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 21
      topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]
      containers:
        - name: web
          image: imported.test/busybox:1
          command: [sh, -c, 'mkdir /www; echo served >/www/index.html; httpd -f -p 8080 -h /www']
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 5, timeoutSeconds: 10}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: NodePort, selector: {app: web}, ports: [{port: 8080, nodePort: 30080}]}
`

// probe asks a Service once a second, at one node after another as a load balancer would, and returns how often none answered.
func (n *node) probe(t *testing.T, names []string) (stop func() (asked, unanswered int)) {
	ctx, cancel := context.WithCancel(t.Context())
	var asked, unanswered int
	var probing sync.WaitGroup
	var urls []string
	for _, name := range names {
		urls = append(urls, fmt.Sprintf("http://%s:30080/", n.Named(t, name).Loopback))
	}
	probing.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			var causes error
			for _, url := range urls {
				attempt, giveUp := context.WithTimeout(t.Context(), 10*time.Second)
				_, err := rig.Get(attempt, url)
				if giveUp(); err == nil {
					causes = nil
					break
				}
				causes = errors.Join(causes, err)
			}
			if asked++; causes != nil {
				unanswered++
				t.Log(time.Now().Format(time.TimeOnly), causes)
			}
		}
	})
	stop = func() (int, int) {
		cancel()
		probing.Wait()
		return asked, unanswered
	}
	t.Cleanup(func() { stop() })
	return stop
}

func TestThreeControllersAreUpgradedUnderTraffic(t *testing.T) {
	file := variant(t, "next", func(*image.Builder) {})
	n := &node{Cluster: rig.New(t, localcluster.QEMU, "virtualIP: 192.0.2.200")}
	n.Patience = 30 * time.Minute
	n.Run(t, n.Up("--controllers", "3")...)
	names := strings.Fields(n.Voters(t))
	n.importBusybox(t)
	n.With(replicated).Run(t, "kubectl", "apply", "--validate=false", "-f", "-")
	for _, name := range names {
		n.claimed(t, name, "8Mi", "", "nodeSelector: {kubernetes.io/hostname: "+name+"}")
	}
	for _, name := range names {
		n.awaitShell(t, name, "echo "+name+" >/data/note; echo written", "written")
	}
	n.Await(t, "2/2", "kubectl", "get", "deployment", "web")
	client := ledger.NewClient(n.Credential(t), 5*time.Second, n.Dialer(t, "192.0.2.200:6443"))
	writer := ledger.Start(t, time.Second, func(ctx context.Context, name string) error {
		err := client.Create(ctx, name)
		if err != nil && ctx.Err() == nil {
			t.Log(time.Now().Format(time.TimeOnly), err)
		}
		return err
	})
	writer.Await(t, n.Patience)
	stopProbing := n.probe(t, names)

	// The first run is interrupted during the first trial, and the second resumes.
	ctx, interrupt := context.WithCancel(t.Context())
	var first sync.WaitGroup
	first.Go(func() { _, _ = n.Try(ctx, "upgrade", file) })
	graphtest.Eventually(t, n.Patience, func() error {
		if out, _ := n.Try(t.Context(), "status"); !strings.Contains(out, "next is on trial") {
			time.Sleep(5 * time.Second) // asking is dear to emulated machines
			return errors.New(out)
		}
		return nil
	})
	interrupt()
	first.Wait()
	n.Run(t, "upgrade", file)

	writer.Await(t, n.Patience)
	asked, unanswered := stopProbing()
	t.Logf("the longest gap in writes was %.1f s; the Service was asked %d times", writer.Close().Seconds(), asked)
	equal(t, "the times that the Service did not answer", unanswered, 0)
	writer.Check(t, n.kubectl(t, "get", "configmaps", "-o", "json"))
	for _, row := range clitest.Rows[slotsRow](t, n.CLI, "status") {
		equal(t, "a node's version", row.Version, "next")
	}
	n.Await(t, "Keelson next Keelson next Keelson next[]", "kubectl", "get", "nodes", "-o", "jsonpath={..osImage}[{..unschedulable}]")
	for _, name := range names {
		n.awaitShell(t, name, "cat /data/note", name)
	}
	equal(t, "the backups from before it", strings.Count(n.Run(t, "backups", "list"), "-upgrade-"), 1)
}
