//go:build qemu

package qemutests

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A hog is a pod that takes all there is of something.
type hog struct {
	name, script string
	// ending matches the reason that Kubernetes must give for its end.
	ending string
}

func TestPodsAndDamageCannotTakeTheNodeDown(t *testing.T) {
	n := &node{Cluster: rig.New(t, localcluster.QEMU, "kubelet: {evictionPressureTransitionPeriod: 1s}")}
	n.Run(t, n.Up()...)
	rig.Handle(t, rig.Listen(t, n.Home, 5000), rig.BystanderRegistry(t))
	n.StartBystander(t)
	n.Shows(t, "enable=1", "inspect", "file", "/sys/fs/cgroup/io.cost.qos")
	for _, h := range []hog{{
		name: "disk",
		script: "for size in 1024 32 1; do while fallocate -l ${size}M /scratch/$((n+=1)); do :; done; done; " +
			"yes >/scratch/rest; exec sleep 99999",
		ending: "ephemeral-storage",
	}, {
		name:   "memory",
		script: "tail /dev/zero",
		ending: "OOMKilled|low on resource: memory",
	}, {
		name:   "forks",
		script: "bomb() { while :; do bomb & done; }; bomb 2>/dev/null & exec sleep 99999",
		ending: "OOMKilled|low on resource: (pids|memory)",
	}} {
		t.Run("AHogOf_"+h.name, func(t *testing.T) { n.endsHog(t, h) })
	}
	t.Run("ADamagedFilesystemIsFixed", n.aDamagedFilesystemIsFixed)
}

func (n *node) endsHog(t *testing.T, h hog) {
	n.AwaitJSONPath(t, "", "{..taints}", "nodes")
	before := n.Services(t)
	api := ledger.NewClient(n.Credential(t), 30*time.Second, n.NodeDialer(t, rig.Node, layout.APIServerPort))
	writes := 0
	stopWrites := rig.Throughout(t, "the API", func() error {
		writes++
		return api.Create(t.Context(), fmt.Sprint(h.name, writes))
	})
	stopStatus := rig.Throughout(t, "the node API", func() error {
		_, err := n.Try(t.Context(), "status")
		return err
	})
	n.Apply(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q}, "spec": {
		"restartPolicy": "Never", "volumes": [{"name": "scratch", "emptyDir": {}}],
		"containers": [{"name": "hog", "image": %q, "command": ["sh", "-c", %q],
			"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}]}}`, h.name, rig.BystanderImage, h.script))
	n.AwaitJSONPath(t, "Failed", "{.status.phase}", "pod", h.name)
	why := n.Kubectl(t, "get", "pod", h.name, "-o", "jsonpath={..reason} {.status.message}")
	stopWrites()
	stopStatus()
	t.Logf("after %d writes: %s", writes, why)
	if !regexp.MustCompile(h.ending).MatchString(why) || strings.Contains(why, "rejected") {
		t.Errorf("it should have ended with %s", h.ending)
	}
	n.Kubectl(t, "delete", "pod", h.name)
	after := n.Services(t)
	for _, process := range []string{"consensus", "containerd", "kubernetes"} {
		rig.Equal(t, "the process of "+process, after[process].PID, before[process].PID)
	}
	bystander := n.Kubectl(t, "get", "pod", "bystander", "-o", "jsonpath={.status.phase} {..restartCount}")
	rig.Equal(t, "the bystander's phase and restarts", bystander, "Running 0")
}
