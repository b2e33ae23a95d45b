package namespaces

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A rottingNode runs the pod "bystander", while the files of containerd and the kubelet are damaged.
type rottingNode struct{ rig.Cluster }

func TestLongDamagedImagesAndCheckpointsAreFixed(t *testing.T) {
	t.Parallel()
	n := rottingNode{rig.New(t, localcluster.Namespaces)}
	n.Run(t, n.Up()...)
	rig.Handle(t, rig.Listen(t, n.Home, 5000), rig.BystanderRegistry(t))
	n.StartBystander(t)
	n.ImportBusybox(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "ADamagedLayerIsUnpackedAgain", Run: n.aDamagedLayerIsUnpackedAgain},
		{Name: "ADamagedBlobIsPulledAgain", Run: n.aDamagedBlobIsPulledAgain},
		{Name: "ADamagedDatabaseIsDiscarded", Run: n.aDamagedDatabaseIsDiscarded},
		{Name: "DamagedCheckpointsAreDiscarded", Run: n.damagedCheckpointsAreDiscarded},
	})
}

// containerdFiles returns where the host finds those that match a pattern. There must be one.
func (n rottingNode) containerdFiles(t *testing.T, pattern string) []string {
	t.Helper()
	files, err := filepath.Glob(n.Inside(t, rig.Node).Stored(layout.ContainerdRoot, pattern))
	if len(files) == 0 {
		t.Fatalf("containerd has no %s: %v", pattern, err)
	}
	return files
}

// rot overwrites part of a file in place, with a word so many times.
func (rottingNode) rot(t *testing.T, path string, offset int64, times int) {
	t.Helper()
	file := rig.Must[*os.File](t)(os.OpenFile(path, os.O_WRONLY, 0))
	defer file.Close()
	rig.Must[int](t)(file.WriteAt(bytes.Repeat([]byte("rot"), times), offset))
}

// checkImages has the node read all images, and waits for words in that service's log.
func (n rottingNode) checkImages(t *testing.T, want string) {
	t.Helper()
	n.Run(t, "services", "restart", "image-check")
	n.Await(t, want, "logs", "image-check")
	n.AwaitReady(t)
}

func (n rottingNode) awaitLossOfTheImport(t *testing.T) {
	t.Helper()
	clitest.AwaitRow(t, n.CLI, func(s clitest.Status) bool {
		return s.Warns("the imported image " + rig.BusyboxImage + " was lost")
	}, "status")
}

func (n rottingNode) aDamagedLayerIsUnpackedAgain(t *testing.T) {
	n.checkImages(t, "damaged=0")
	n.rot(t, n.containerdFiles(t, "io.containerd.snapshotter*/snapshots/*/fs/bin/word")[0], 0, 1)
	n.AwaitBystander(t, "rot"+rig.AsBuilt[len("rot"):])
	n.checkImages(t, "/bin/word of layer 1 is not as it was unpacked")
	n.AwaitBystander(t, rig.AsBuilt)
	n.Await(t, "damaged=1", "logs", "image-check")
}

func (n rottingNode) aDamagedBlobIsPulledAgain(t *testing.T) {
	for _, blob := range n.containerdFiles(t, "io.containerd.content*/blobs/*/*") {
		// The two layers of busybox are the only ones of that size.
		if rig.Must[os.FileInfo](t)(os.Stat(blob)).Size() > 900<<10 {
			n.rot(t, blob, 4096, 2)
		}
	}
	n.checkImages(t, "damaged=2")
	images := listedImages(t, n.Cluster)
	if slices.ContainsFunc(images, func(image listedImage) bool { return strings.Contains(image.Name, "busybox") }) {
		t.Errorf("a damaged image is still there: %v", images)
	}
	n.awaitLossOfTheImport(t)
	n.Kubectl(t, "run", "again", "--image="+rig.BystanderImage, "--restart=Never", "--", "cat", "/bin/word")
	n.AwaitOutput(t, rig.AsBuilt, "kubectl", "logs", "again")
	n.Kubectl(t, "delete", "pod", "again")
}

func (n rottingNode) aDamagedDatabaseIsDiscarded(t *testing.T) {
	n.ImportBusybox(t)
	clitest.AwaitRow(t, n.CLI, func(s clitest.Status) bool { return !s.Warns("was lost") }, "status")
	const container = "{.status.containerStatuses[0].containerID}"
	before := n.Kubectl(t, "get", "pod", "bystander", "-o", "jsonpath="+container)

	n.rot(t, n.containerdFiles(t, "io.containerd.metadata*/meta.db")[0], 2*4096, 500_000) // all but its two headers
	n.Run(t, "services", "restart", "containerd")
	n.AwaitService(t, "containerd", func(s clitest.Service) bool {
		return s.State == "running" && strings.Contains(s.LastError, "database is damaged")
	})
	n.awaitLossOfTheImport(t)
	n.AwaitPod(t, "bystander", func(pod corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
			return s.State.Running != nil && s.ContainerID != before
		})
	})
	n.AwaitBystander(t, rig.AsBuilt)

	type row struct{ Name, Type string }
	count := func(view string, counts func(row) bool) int {
		rows := clitest.Rows[row](t, n.CLI, "inspect", view)
		return len(slices.DeleteFunc(rows, func(r row) bool { return !counts(r) }))
	}
	rig.Equal(t, "web servers", count("processes", func(r row) bool { return r.Name == "httpd" }), 1)
	rig.Equal(t, "pods' links", count("links", func(r row) bool { return strings.HasPrefix(r.Name, "veth") }), 1)
}

func (n rottingNode) damagedCheckpointsAreDiscarded(t *testing.T) {
	checkpoints := []string{
		"cpu_manager_state", "memory_manager_state", "allocated_pods_state", "actuated_pods_state", "dra_manager_state",
	}
	n.Run(t, "down")
	node := n.Inside(t, rig.Node)
	for _, name := range checkpoints {
		if err := os.WriteFile(node.Stored(layout.KubeletRoot, name), []byte("rotten\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	node.Own(t)
	n.Run(t, "up")
	log := n.Run(t, "logs", "kubelet", "--severity", "error")
	for _, name := range checkpoints {
		clitest.Mentions(t, log, layout.KubeletRoot+"/"+name)
	}
	n.AwaitBystander(t, rig.AsBuilt)
}
