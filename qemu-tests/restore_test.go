//go:build qemu

package qemutests

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/image"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// lasting serves, at a NodePort, what it gets by name from its own Service. Its host name is another, or the hosts file would answer.
const lasting = `{"apiVersion": "v1", "kind": "List", "items": [
{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "lasting"}, "spec": {"type": "NodePort", "selector": {"app": "lasting"},
  "ports": [{"name": "word", "port": 80, "targetPort": 8080, "nodePort": 30080}, {"name": "door", "port": 8081, "nodePort": 30081}]}},
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "lasting", "labels": {"app": "lasting"}}, "spec": {"nodeName": %q, "hostname": "door", "containers": [{"name": "main", "image": "` + tools + `",
  "command": ["sh", "-c", "mkdir /www; echo alive >/www/index.html; httpd -p 8080 -h /www; exec nc -ll -p 8081 -e nc lasting 80"]}]}}]}`

// startLasting runs that pod on a node. It returns a check of it that needs no apiserver, and a way to read its container's ID.
func (n *node) startLasting(t *testing.T, name string) (serves func() error, container func() string) {
	n.With(fmt.Sprintf(lasting, name)).Await(t, "pod/lasting", "kubectl", "apply", "--validate=false", "-f", "-")
	dial := n.Dialer(t, n.Named(t, name).Host.Addr().String()+":30081")
	serves = func() error { _, err := rig.GetThrough(t.Context(), dial, "http://lasting/"); return err }
	graphtest.Eventually(t, n.Patience, serves)
	n.Await(t, "Running", "kubectl", "get", "pod", "lasting")
	return serves, func() string { return n.kubectl(t, "get", "pod", "lasting", "-o", "jsonpath={..containerID}") }
}

// callsLasting has a new pod, which the scheduler must place on a node, call its Service.
func (n *node) callsLasting(t *testing.T, name string) {
	n.kubectl(t, "run", "afterwards", "--image="+tools, "--restart=Never", `--overrides={"spec":{"nodeSelector":{"kubernetes.io/hostname":"`+name+`"}}}`, "--", "wget", "-qO-", "http://lasting/")
	n.Await(t, "alive", "kubectl", "logs", "afterwards")
}

// takesBackups is here as well as in the harness, since only a machine has the real filesystems.
func (n *node) takesBackups(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cluster.backup")
	n.Run(t, "backup", file)
	n.Run(t, "backup", file) // a file of its own kind
	n.Await(t, ".backup", "backups", "list")
	name := clitest.Rows[struct{ Name string }](t, n.CLI, "backups", "list")[0].Name
	n.Run(t, "backups", "fetch", name, "--to", file)
}

func TestRestoreFromS3(t *testing.T) {
	s3, n, file := rig.NewS3(t), &node{Cluster: rig.New(t, localcluster.QEMU)}, filepath.Join(t.TempDir(), "cluster.backup")
	n.Add(t, "backups: {every: 30s, "+s3.Field("s3.keelson.test:8333", rig.S3Secret)+"}\n")
	n.Run(t, n.Up("--workers", "1")...)
	go rig.Forward(t.Context(), rig.Listen(t, n.Home, 8333), s3.Dial)
	n.Run(t, "--node", worker, "images", "import", rig.Archive(t, rig.Busybox(t), tools))
	n.KeepSecret(t)
	serves, container := n.startLasting(t, worker)
	before, since := container(), time.Now()
	graphtest.Eventually(t, n.Patience, func() error {
		all := clitest.Rows[struct {
			Name string
			Time time.Time
		}](t, n.CLI, "backups", "list", "--s3", s3.Config(t))
		if len(all) == 0 || all[len(all)-1].Time.Before(since.Add(2*time.Second)) {
			return fmt.Errorf("the bucket has only %v", all)
		}
		_, err := n.Try(t.Context(), "backups", "fetch", all[len(all)-1].Name, "--s3", s3.Config(t), "--to", file)
		return err
	})

	// With no controller at all, the pod, its Service and DNS go on.
	stop := throughout(t, "the Service, by name", serves)
	local := n.Local(t)
	if err := local.Add(t.Context(), localcluster.Plan{Name: "spare", Image: rig.Out(image.DiskFile)}); err != nil {
		t.Fatal(err)
	}
	n.Run(t, "vm", "delete", rig.Node, "--yes")
	n.Run(t, "vm", "start", "spare")
	n.Await(t, "network is running", "vm", "console", "spare")
	n.Await(t, "keelson adopt ADDRESS", "vm", "console", "spare")
	code := regexp.MustCompile(`keelson adopt ADDRESS (\S+)`).FindStringSubmatch(n.Run(t, "vm", "console", "spare"))[1]
	spare := n.Named(t, "spare")
	n.Run(t, "restore", file, spare.NodeAPI.String(), code, "--name", "spare", "--yes")
	n.Run(t, "nodes", "remove", rig.Node, "--yes")
	n.Run(t, "up")
	stop()

	n.HasSecret(t)
	equal(t, "the pod's container", container(), before)
	n.Run(t, "--node", "spare", "images", "import", rig.Archive(t, rig.Busybox(t), tools))
	n.callsLasting(t, "spare")
	n.kubectl(t, "delete", "pod", "lasting", "--now") // which takes the old kubelet's watch
}

func TestADeletedLocalClusterIsRestored(t *testing.T) {
	n, file := &node{Cluster: rig.New(t, localcluster.QEMU, "podCIDRs: [10.99.0.0/16]")}, filepath.Join(t.TempDir(), "cluster.backup")
	n.Run(t, n.Up()...)
	n.kubectl(t, "create", "deployment", "idle", "--image="+layout.PauseImage)
	n.Run(t, "backup", file)
	n.Run(t, "down", "--delete", "--yes")
	n.Refuses(t, "isolates the local cluster", "restore", file)
	n.Run(t, "restore", file, "--yes")
	n.kubectl(t, "scale", "deployment", "idle", "--replicas=2")
	n.Await(t, "2/2", "kubectl", "get", "deployment", "idle")
	equal(t, "pods in the backup's range", strings.Count(n.kubectl(t, "get", "pods", "-o", "wide"), " 10.99.0."), 2)
}
