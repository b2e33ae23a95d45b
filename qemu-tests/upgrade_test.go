//go:build qemu

package qemutests

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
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
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: DoNotSchedule
        labelSelector: {matchLabels: {app: web}}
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

// noteKeeper is a pod with the name of its claim, and of the node that the scheduler must find for both.
const noteKeeper = `
apiVersion: v1
kind: Pod
metadata: {name: %[1]s}
spec:
  nodeSelector: {kubernetes.io/hostname: %[1]s}
  terminationGracePeriodSeconds: 1
  volumes: [{name: data, persistentVolumeClaim: {claimName: %[1]s}}]
  containers:
    - name: idle
      image: imported.test/busybox:1
      command: [sleep, "99999"]
      volumeMounts: [{name: data, mountPath: /data}]
`

// probe asks a Service once a second, at one node after another as a load balancer would, and returns how often none
// answered.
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
	file := variant(t, "next", func(*builder.Builder) {})
	n := &node{Cluster: rig.New(t, localcluster.QEMU, "virtualIP: 192.0.2.200")}
	n.Patience = 30 * time.Minute
	n.Run(t, n.Up("--controllers", "3")...)
	names := strings.Fields(n.Voters(t))
	n.ImportBusybox(t)
	n.Apply(t, replicated)
	for _, name := range names {
		n.Claim(t, name, "8Mi", "")
		n.Apply(t, fmt.Sprintf(noteKeeper, name))
	}
	for _, name := range names {
		n.AwaitShell(t, name, "echo "+name+" >/data/note && echo written", "written")
	}
	n.AwaitJSONPath(t, "2", "{.status.readyReplicas}", "deployment", "web")
	// The target of docs/performance.md is 5 s, which an emulated cluster's slowdown stretches. This writer
	// may take one more attempt to notice that the gap has ended.
	const pause, timeout, slowdown = time.Second, 5 * time.Second, 4
	const longestGap = slowdown*5*time.Second + timeout + pause
	client := ledger.NewClient(n.Credential(t), timeout, n.Dialer(t, "192.0.2.200:6443"))
	writer := ledger.Start(t, pause, func(ctx context.Context, name string) error {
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
		rows, err := clitest.TryRows[slotsRow](t.Context(), n.CLI, "status") // it fails while a node reboots
		if !slices.ContainsFunc(rows, func(row slotsRow) bool { return row.Version == "next" && row.OnTrial }) {
			time.Sleep(5 * time.Second) // asking is dear to emulated machines
			return errors.Join(fmt.Errorf("no node has the update on trial: %+v", rows), err)
		}
		return nil
	})
	interrupt()
	first.Wait()
	n.Run(t, "upgrade", file)

	writer.Await(t, n.Patience)
	asked, unanswered := stopProbing()
	gap := writer.Close()
	t.Logf("the longest gap in writes was %.1f s; the Service was asked %d times", gap.Seconds(), asked)
	if gap > longestGap {
		t.Errorf("a gap in writes may last %s", longestGap)
	}
	rig.Equal(t, "the times that the Service did not answer", unanswered, 0)
	writer.Check(t, n.Kubectl(t, "get", "configmaps", "-o", "json"))
	for _, row := range clitest.Rows[slotsRow](t, n.CLI, "status") {
		rig.Equal(t, "a node's version", row.Version, "next")
	}
	n.AwaitJSONPath(t, "Keelson next Keelson next Keelson next", "{..osImage}{..unschedulable}", "nodes")
	for _, name := range names {
		n.AwaitShell(t, name, "cat /data/note", name)
	}
	rig.Equal(t, "the backups from before it", strings.Count(n.Run(t, "backups", "list"), "-upgrade-"), 1)
}
