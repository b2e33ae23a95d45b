package namespaces

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// processesOfPair returns the process and the restarts of each service and container, on both nodes.
func processesOfPair(t *testing.T, c rig.Cluster) string {
	t.Helper()
	var text strings.Builder
	for _, name := range []string{rig.Node, rig.Worker} {
		for _, s := range clitest.Rows[clitest.Service](t, c.CLI, "--node", name, "services") {
			fmt.Fprintln(&text, name, s.Name, s.Restarts, s.PID)
		}
	}
	return text.String() + c.Kubectl(t, "get", "pods", "-o", "jsonpath={..containerID} {..restartCount}")
}

// tokenReviewOf returns the arguments and the CLI that print a field of the apiserver's verdict on a token.
func tokenReviewOf(c rig.Cluster, token, template string) (clitest.CLI, []string) {
	review := fmt.Sprintf(`{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": %q}}`,
		strings.TrimSpace(token))
	return c.With(review), []string{"kubectl", "create", "--validate=false", "-f", "-", "-o", "jsonpath=" + template}
}

func TestLongTenMinuteCertificatesAreRenewedUnderTraffic(t *testing.T) {
	const lifetime = 10 * time.Minute
	c := rig.New(t, localcluster.Namespaces)
	c.Add(t, "pki: {leafLifetime: 10m}\n")
	c.StartPair(t)
	kubeconfig, before := c.Kubeconfig(t), processesOfPair(t, c)
	var requests, retries int
	fingerprints := map[string]map[string]bool{}
	for end := time.Now().Add(3 * lifetime); time.Now().Before(end); time.Sleep(2 * time.Second) {
		for _, command := range []string{
			fmt.Sprint("annotate --overwrite pod left round=", requests),
			"exec left -- hostname",
			"exec right -- hostname",
			"logs left",
			"logs right",
			"wait --timeout=0 --for=condition=Ready nodes --all",
		} {
			args := append([]string{"kubectl", "--kubeconfig", kubeconfig}, strings.Fields(command)...)
			requests++
			if _, err := c.Try(t.Context(), args...); err != nil {
				t.Log(err)
				retries++
				c.Run(t, args...)
			}
		}
		for _, certificate := range clitest.Rows[clitest.Certificate](t, c.CLI, "certs", "list") {
			name := certificate.Node + " " + certificate.Name
			if fingerprints[name] == nil {
				fingerprints[name] = map[string]bool{}
			}
			fingerprints[name][certificate.Fingerprint] = true
		}
	}
	rig.Equal(t, "what has restarted", processesOfPair(t, c), before)
	renewals := 0
	for _, name := range []string{"controller-1 apiserver-serving", "worker-1 kubelet", "worker-1 kubelet-serving"} {
		if len(fingerprints[name]) < 9 {
			t.Errorf("%s had %d certificates", name, len(fingerprints[name]))
		}
		renewals += len(fingerprints[name]) - 1
	}
	// At a renewal, upstream breaks off the request that is under way, and no other.
	t.Logf("%d of %d requests were tried twice", retries, requests)
	if retries > renewals {
		t.Errorf("that is more than the %d renewals explain", renewals)
	}

	// The scheduler, the controllers, and the worker's kubelet, proxy and DNS all still get in.
	c.Kubectl(t, "expose", "pod", "right", "--name=late", "--port=8080")
	c.AwaitReach(t, "other", map[string]bool{"late:8080": true})
	schedulePodOn(t, c, "late", rig.Worker)
}

func TestLongPodsRunOnWhileCAsAreRotatedThroughAPowerCut(t *testing.T) {
	c := rig.New(t, localcluster.Namespaces)
	c.StartPair(t)
	c.StartCaller(t, rig.Worker)
	c.KeepSecret(t)
	fixed := c.Kubeconfig(t, "--ttl=1d")
	token := c.Kubectl(t, "create", "token", "default")
	reviewer, review := tokenReviewOf(c, token, "{.status.user.username}{.status.error}")
	reviewer.AwaitOutput(t, "system:serviceaccount:default:default", review...)
	certificates := clitest.Rows[clitest.Certificate](t, c.CLI, "certs", "list")
	onWorker := []string{"--node", rig.Worker, "inspect", "containers", "-o", "json"}
	before := c.Run(t, onWorker...)

	c.Run(t, "certs", "rotate", "--yes", "--no-wait")
	c.Await(t, "issue-new", "--node", rig.Node, "logs", "rotation")
	c.Run(t, "vm", "cut", rig.Node)
	c.Run(t, "vm", "start", rig.Node)
	c.AwaitMember(t, rig.Worker, "connected")
	following := c.CLI
	following.Patience = 10 * time.Minute // pods alone get 150 s to read their new tokens
	following.Run(t, "certs", "rotate")
	c.AwaitAllReady(t, 2)

	c.CheckReplaced(t, certificates)
	rig.Equal(t, "the worker's containers", c.Run(t, onWorker...), before)
	c.AwaitPods(t, "left", "right")
	c.AwaitCaller(t)
	for line := range strings.Lines(c.Kubectl(t, "logs", "caller")) {
		if strings.HasPrefix(line, "401 ") || strings.Contains(line, "x509") {
			t.Errorf("the pod was turned away: %s", line)
		}
	}
	c.HasSecret(t)
	c.Refuses(t, "You must be logged in", "kubectl", "--kubeconfig", fixed, "get", "--raw", "/api")
	reviewer.Shows(t, "invalid bearer token", review...)
}
