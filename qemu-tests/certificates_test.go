//go:build qemu

package qemutests

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// restarts returns each service's count and process, on both nodes.
func (n *node) restarts(t *testing.T) (text string) {
	for _, name := range []string{rig.Node, worker} {
		for _, s := range clitest.Rows[clitest.Service](t, n.CLI, "--node", name, "services") {
			text += fmt.Sprintln(name, s.Name, s.Restarts, s.PID)
		}
	}
	return text + n.containers(t)
}

func (n *node) containers(t *testing.T) string {
	return n.kubectl(t, "get", "pods", "-o", "jsonpath={..containerID} {..restartCount}")
}

func TestTenMinuteLeavesAreRenewedUnderTraffic(t *testing.T) {
	const lifetime = 10 * time.Minute
	n := &node{Cluster: rig.New(t, localcluster.QEMU)}
	n.Add(t, "pki: {leafLifetime: 10m}\n")
	n.withPair(t)
	kubeconfig, before, requests, retries := n.Kubeconfig(t), n.restarts(t), 0, 0
	serials := map[string]map[string]bool{}
	for end := time.Now().Add(3 * lifetime); time.Now().Before(end); time.Sleep(2 * time.Second) {
		for _, command := range []string{
			fmt.Sprint("annotate --overwrite pod left round=", requests), "exec left -- hostname", "exec right -- hostname", "logs left", "logs right",
			`wait --timeout=0 --for=condition=Ready nodes --all`,
		} {
			args := append([]string{"kubectl", "--kubeconfig", kubeconfig}, strings.Fields(command)...)
			requests++
			if _, err := n.Try(t.Context(), args...); err != nil {
				t.Log(err)
				retries++
				n.Run(t, args...)
			}
		}
		for _, c := range clitest.Rows[clitest.Certificate](t, n.CLI, "certs", "list") {
			if name := c.Node + " " + c.Name; serials[name] == nil {
				serials[name] = map[string]bool{}
			}
			serials[c.Node+" "+c.Name][c.Fingerprint] = true
		}
	}
	t.Logf("%d of %d requests were tried twice", retries, requests)
	equal(t, "what has restarted", n.restarts(t), before)
	for _, name := range []string{rig.Node + " apiserver-serving", worker + " kubelet", worker + " kubelet-serving"} {
		if len(serials[name]) < 9 {
			t.Errorf("%s had %d certificates", name, len(serials[name]))
		}
	}
	// The scheduler, the controllers, and the worker's kubelet, proxy and DNS all still get in.
	n.kubectl(t, "expose", "pod", "right", "--name=late", "--port=8080")
	n.awaitReach(t, "other", map[string]bool{"late:8080": true})
	n.kubectl(t, "run", "late", "--image="+busybox, "--", "sleep", "999")
	n.awaitPods(t, "late")
}

func (n *node) awaitClocks(t *testing.T, ahead time.Duration) {
	t.Helper()
	graphtest.Eventually(t, n.Patience, func() error {
		text, err := n.Try(t.Context(), "status", "-o", "json")
		if err != nil {
			return err
		}
		var rows []struct {
			State                    string
			Time, CertificatesExpire time.Time
		}
		err = json.Unmarshal([]byte(text), &rows)
		for _, row := range rows {
			if left := row.CertificatesExpire.Sub(row.Time); (time.Until(row.Time)-ahead).Abs() > time.Hour || left < 0 || left > 24*time.Hour || row.State != "ready" {
				return errors.New(text)
			}
		}
		return err
	})
}

func TestWrongClocksPoisonNothing(t *testing.T) {
	const day, noServer = 24 * time.Hour, "time: {servers: [192.0.2.250]}\n"
	at := func(ahead time.Duration) string { return "--clock=" + time.Now().Add(ahead).UTC().Format(time.RFC3339) }
	set := func(t *testing.T, n *node, servers string) {
		n.With("apiVersion: keelson/v1\nkind: Cluster\n"+servers).Run(t, "config", "apply", "-")
	}
	found := func(t *testing.T, clock string) *node {
		n := &node{Cluster: rig.New(t, localcluster.QEMU)}
		n.Add(t, noServer)
		n.Run(t, n.Up(clock)...)
		n.startCaller(t, rig.Node)
		return n
	}
	t.Run("AYearAhead", func(t *testing.T) {
		n := found(t, at(365*day))
		n.awaitClocks(t, 365*day)
		set(t, n, "")
		n.awaitClocks(t, 0)
		n.awaitCaller(t)
		n.kubectl(t, "run", "after", "--image=keelson.internal/pause:1")
		n.awaitPods(t, "after")
	})
	t.Run("DecadesBehindAndThen400DaysOn", func(t *testing.T) {
		n := found(t, "--clock=1999-01-02") // the firmware takes 1970 for 2070, and knows no year before 1998
		n.Shows(t, "the clock is before the image's build time", "logs", "clock")
		set(t, n, "")
		n.Await(t, "synced", "status")
		n.awaitClocks(t, 0)
		n.awaitCaller(t)

		// The new worker's own clock is right, and it takes the controller's.
		set(t, n, noServer)
		n.Run(t, "vm", "cut", rig.Node)
		n.Run(t, "up", at(400*day))
		n.Run(t, "up", "--workers=1")
		n.awaitClocks(t, 400*day)
		n.awaitCaller(t)
	})
}

// startCaller runs a pod that keeps calling the API.
func (n *node) startCaller(t *testing.T, on string) {
	n.Run(t, "--node", on, "images", "import", rig.Archive(t, rig.Caller(t), "imported.test/caller:1"))
	n.Await(t, "created", "kubectl", "run", "caller", "--image=imported.test/caller:1", `--overrides={"spec": {"nodeName": "`+on+`"}}`)
	n.awaitCaller(t)
}

// awaitCaller waits for a request that the pod makes from now on, and that works.
func (n *node) awaitCaller(t *testing.T) {
	t.Helper()
	n.Await(t, "200 OK", "kubectl", "logs", "caller", "--since=4s")
}

func TestRootsAreRotatedThroughAPowerCut(t *testing.T) {
	n := startPair(t)
	n.startCaller(t, worker)
	n.kubectl(t, "create", "secret", "generic", "kept", "--from-literal=key=value")
	fixed, token := n.Kubeconfig(t, "--ttl=1d"), n.kubectl(t, "create", "token", "default")
	n.review(t, "system:serviceaccount:", token)
	certificates := clitest.Rows[clitest.Certificate](t, n.CLI, "certs", "list")
	n.Run(t, "certs", "rotate", "--yes", "--no-wait")
	n.Await(t, "issue-new", "--node", rig.Node, "logs", "rotation")
	n.Run(t, "vm", "cut", rig.Node)
	n.Run(t, "vm", "start", rig.Node)
	onWorker := []string{"--node", worker, "inspect", "containers", "-o", "json"}
	n.Await(t, "connected", "nodes", "list")
	before := n.Run(t, onWorker...)
	n.Patience *= 2
	n.Run(t, "certs", "rotate")
	n.AwaitAllReady(t, 2)

	n.CheckReplaced(t, certificates)
	equal(t, "the worker's containers", n.Run(t, onWorker...), before)
	n.awaitPods(t, "left", "right")
	n.awaitCaller(t)
	if log := n.kubectl(t, "logs", "caller"); strings.Contains(log, "401") || strings.Contains(log, "x509") {
		t.Errorf("the pod was turned away:\n%s", log)
	}
	n.Shows(t, "dmFsdWU=", "kubectl", "get", "secret", "kept", "-o", "yaml")
	n.Refuses(t, "You must be logged in", "kubectl", "--kubeconfig", fixed, "get", "--raw", "/api")
	n.With(`{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": "`+strings.TrimSpace(token)+`"}}`).
		Shows(t, "invalid bearer token", "kubectl", "create", "--validate=false", "-f", "-", "-o", "jsonpath={.status.error}")
}
