//go:build qemu

package qemutests

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// metricsBeforeReboot needs [rig.BusyboxImage].
func (n *node) metricsBeforeReboot(t *testing.T) {
	n.ApplyTestdata(t, "autoscaled.yaml")
	t.Run("KubectlTopShowsTheNode", n.topShowsTheNode)
	t.Run("AnAutoscalerScalesUpAndDown", func(t *testing.T) {
		n.AwaitJSONPath(t, "1", "{.status.readyReplicas}", "deployment", "autoscaled")
		pod := n.Kubectl(t, "get", "pods", "-l", "app=autoscaled", "-o", "jsonpath={.items[0].metadata.name}")
		n.Shell(t, pod, ": >/dev/shm/work; (while [ -e /dev/shm/work ]; do :; done) </dev/null >/dev/null 2>&1 &")
		n.awaitTop(t, "pod", pod, 30, 400) // The limit is 200, and a sample may be taken late.
		n.AwaitJSONPath(t, "2", "{.status.readyReplicas}", "deployment", "autoscaled")
		n.Shell(t, pod, "rm /dev/shm/work")
		n.AwaitJSONPath(t, "1 1", "{.spec.replicas} {.status.replicas}", "deployment", "autoscaled")
	})
	n.Kubectl(t, "delete", "--wait=false", "-f", rig.Testdata("autoscaled.yaml"))
}

func (n *node) metricsAfterReboot(t *testing.T) {
	t.Run("KubectlTopShowsTheNode", n.topShowsTheNode)
}

func (n *node) topShowsTheNode(t *testing.T) {
	n.awaitTop(t, "node", rig.Node, 1, 64000)
}

// awaitTop waits until "kubectl top" shows that a node or a pod uses so many millicores, and shows its memory.
func (n *node) awaitTop(t *testing.T, kind, name string, least, most int64) {
	t.Helper()
	graphtest.Eventually(t, n.Patience, func() error {
		out, err := n.Try(t.Context(), "kubectl", "top", kind, name, "--no-headers")
		if err != nil {
			return err
		}
		columns := strings.Fields(out)
		if len(columns) < 3 || columns[0] != name || !strings.Contains(out, "Mi") {
			return fmt.Errorf("kubectl top printed %q", out)
		}
		cpu, err := resource.ParseQuantity(columns[1])
		if err != nil || cpu.MilliValue() < least || cpu.MilliValue() > most {
			return fmt.Errorf("kubectl top printed %q, and not from %dm to %dm", out, least, most)
		}
		return nil
	})
}
