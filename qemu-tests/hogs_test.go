//go:build qemu

package qemutests

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

const pulled = rig.Registry + "/busybox:1"

// bystander is a pod that serves a file of its image at a host port. It is the last to be evicted.
const bystander = `{"apiVersion": "v1", "kind": "List", "items": [
{"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000},
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bystander"}, "spec": {"priorityClassName": "high", "terminationGracePeriodSeconds": 1, "containers": [
  {"name": "server", "image": "` + pulled + `", "command": ["httpd", "-f", "-p", "8080", "-h", "/bin"], "ports": [{"containerPort": 8080, "hostPort": 8088}],
   "resources": {"requests": {"memory": "32Mi", "ephemeral-storage": "32Mi"}}}]}}]}`

const asBuilt = "as it was built"

func bystanderRegistry(t *testing.T) http.Handler {
	image := rig.Busybox(t)
	image.Programs["bin/word"] = []byte(asBuilt)
	return rig.NewRegistry(t, image, "busybox:1")
}

func (n *node) startBystander(t *testing.T) {
	n.allowPrivileges(t)
	n.With(bystander).Await(t, "pod/bystander", "kubectl", "apply", "--validate=false", "-f", "-")
	n.awaitBystander(t, asBuilt)
}

func (n *node) awaitBystander(t *testing.T, want string) {
	t.Helper()
	dial := n.Dialer(t, n.Machine(t).Host.Addr().String()+":8088")
	graphtest.Eventually(t, n.Patience, func() error {
		word, err := rig.GetThrough(t.Context(), dial, "http://bystander/word")
		if err == nil && word != want {
			err = fmt.Errorf("the bystander says %q", word)
		}
		return err
	})
}

func TestPodsAndDamageCannotTakeTheNodeDown(t *testing.T) {
	n := &node{Cluster: rig.New(t, localcluster.QEMU, "kubelet: {evictionPressureTransitionPeriod: 1s}")}
	n.Run(t, n.Up()...)
	rig.Handle(t, rig.Listen(t, n.Home, 5000), bystanderRegistry(t))
	n.startBystander(t)
	n.Shows(t, "enable=1", "inspect", "file", "/sys/fs/cgroup/io.cost.qos")
	for _, hog := range [][3]string{
		{"disk", "for size in 1024 32 1; do while fallocate -l ${size}M /scratch/$((n+=1)); do :; done; done; yes >/scratch/rest; exec sleep 99999", "ephemeral-storage"},
		{"memory", "tail /dev/zero", "OOMKilled|low on resource: memory"},
		{"forks", "bomb() { while :; do bomb & done; }; bomb 2>/dev/null & exec sleep 99999", "OOMKilled|low on resource: (pids|memory)"},
	} {
		t.Run("AHogOf_"+hog[0], func(t *testing.T) { n.endsHog(t, hog[0], hog[1], hog[2]) })
	}
	clitest.InTurn(t, []clitest.Step{
		{Name: "ADamagedLayerIsUnpackedAgain", Run: n.aDamagedLayerIsUnpackedAgain},
		{Name: "ADamagedBlobIsPulledAgain", Run: n.aDamagedBlobIsPulledAgain},
		{Name: "ADamagedDatabaseIsDiscarded", Run: n.aDamagedDatabaseIsDiscarded},
		{Name: "ADamagedFilesystemAndCheckpointsAreMended", Run: n.aDamagedFilesystemAndCheckpointsAreMended},
	})
}

func (n *node) endsHog(t *testing.T, name, script, ending string) {
	n.Await(t, "[]", "kubectl", "get", "nodes", "-o", "jsonpath=[{..taints}]")
	before := n.Services(t)
	api := ledger.NewClient(n.Credential(t), 30*time.Second, n.Dialer(t, n.Machine(t).Host.Addr().String()+":6443"))
	writes := 0
	stopWrites := throughout(t, "the API", func() error { writes++; return api.Create(t.Context(), fmt.Sprint(name, writes)) })
	stopStatus := throughout(t, "the node API", func() error { _, err := n.Try(t.Context(), "status"); return err })
	n.With(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q}, "spec": {"restartPolicy": "Never", "volumes": [{"name": "scratch", "emptyDir": {}}],
"containers": [{"name": "hog", "image": %q, "command": ["sh", "-c", %q], "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}]}}`, name, pulled, script)).
		Run(t, "kubectl", "create", "--validate=false", "-f", "-")
	n.Await(t, "Failed", "kubectl", "get", "pod", name, "-o", "jsonpath={.status.phase}")
	why := n.kubectl(t, "get", "pod", name, "-o", "jsonpath={..reason} {.status.message}")
	stopWrites()
	stopStatus()
	if t.Logf("after %d writes: %s", writes, why); !regexp.MustCompile(ending).MatchString(why) || strings.Contains(why, "rejected") {
		t.Errorf("it should have ended with %s", ending)
	}
	n.kubectl(t, "delete", "pod", name)
	for _, process := range []string{"consensus", "containerd", "kubernetes"} {
		equal(t, "the process of "+process, n.Services(t)[process].PID, before[process].PID)
	}
	n.Shows(t, "Running 0", "kubectl", "get", "pod", "bystander", "-o", "jsonpath={.status.phase} {..restartCount}")
}
