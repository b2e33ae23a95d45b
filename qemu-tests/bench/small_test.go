//go:build qemu

package bench

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestTenPodsRunIn768MiB(t *testing.T) {
	c := rig.New(t, localcluster.QEMU)
	c.Run(t, c.Up("--memory", "768")...)
	holdsTenPods(t, c, rig.Node)
}

func TestTenPodsRunOnAWorkerOf384MiB(t *testing.T) {
	c := rig.New(t, localcluster.QEMU)
	c.Refuses(t, "--worker-memory is 383, and must be from 384", c.Up("--worker-memory", "383")...)
	c.Run(t, c.Up("--workers", "1", "--worker-memory", "384")...)
	capacity := resource.MustParse(
		c.Run(t, "kubectl", "get", "node", worker, "-o", "jsonpath={.status.capacity.memory}"),
	)
	if capacity.Value() > 384<<20 {
		t.Fatalf("the worker has %s", &capacity)
	}
	holdsTenPods(t, c, worker)
}

func holdsTenPods(t *testing.T, c rig.Cluster, node string) {
	spec := pausePod()
	spec.NodeSelector = map[string]string{"kubernetes.io/hostname": node}
	startPods(t, newClient(t, c.Machine(t).Kubernetes.String(), keelsonCredential(t, c.CLI)), "small", 10, spec)
	time.Sleep(time.Minute) // for several rounds of the kubelet's evictions
	c.Shows(t, strings.Repeat("true 0,", 10), "kubectl", "get", "pods", "-o",
		"jsonpath={range ..containerStatuses[*]}{.ready} {.restartCount},{end}")
	c.Shows(t, "False", "kubectl", "get", "node", node, "-o",
		`jsonpath={..conditions[?(@.type=="MemoryPressure")].status}`)
	for _, s := range clitest.Rows[clitest.Service](t, c.CLI, "--node", node, "services") {
		if s.Restarts > 0 || s.State != "running" && s.State != "off" {
			t.Errorf("a service is %+v", s)
		}
	}
	t.Log(c.Run(t, "--node", node, "inspect", "file", "/proc/pressure/memory"))
}
