//go:build qemu

package qemutests

import (
	"errors"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

const tools = "imported.test/busybox:1"

// onHost runs a script in a folder of the node.
func (n *node) onHost(t *testing.T, dir, script string) {
	t.Helper()
	n.Run(t, "images", "import", rig.Archive(t, rig.Busybox(t), tools))
	n.Run(t, "debug", tools, "--", "sh", "-ec", "cd /host"+dir+"; "+script)
}

func (n *node) checkImages(t *testing.T, want string) {
	t.Helper()
	n.Run(t, "services", "restart", "image-check")
	n.Await(t, want, "logs", "image-check")
	n.AwaitReady(t)
}

func (n *node) aDamagedLayerIsUnpackedAgain(t *testing.T) {
	n.checkImages(t, "damaged=0")
	n.onHost(t, layout.ContainerdRoot, "echo -n rotten >$(ls io.containerd.snapshotter*/snapshots/*/fs/bin/word)")
	n.awaitBystander(t, "rotten")
	n.checkImages(t, "/bin/word of layer 1 is not as it was unpacked")
	n.awaitBystander(t, asBuilt)
	n.Await(t, "damaged=1", "logs", "image-check")
}

func (n *node) aDamagedBlobIsPulledAgain(t *testing.T) {
	// Those of busybox are the only ones of that size.
	n.onHost(t, layout.ContainerdRoot, "for blob in $(find io.containerd.content*/blobs -type f -size +900k); do echo rotten | dd of=$blob seek=9 conv=notrunc; done")
	n.checkImages(t, "damaged=2")
	if images := n.Run(t, "images", "list"); strings.Contains(images, "busybox") {
		t.Errorf("a damaged image is still there:\n%s", images)
	}
	n.Shows(t, "the imported image "+tools+" was lost", "status")
	n.kubectl(t, "run", "again", "--image="+pulled, "--restart=Never", "--", "cat", "/bin/word")
	n.Await(t, asBuilt, "kubectl", "logs", "again")
}

func (n *node) aDamagedDatabaseIsDiscarded(t *testing.T) {
	n.Run(t, "images", "import", rig.Archive(t, rig.Busybox(t), tools))
	before := n.kubectl(t, "get", "pod", "bystander", "-o", "jsonpath={..containerStatuses[0].containerID}")
	// containerd may die under this very command.
	_, err := n.Try(t.Context(), "debug", tools, "--", "sh", "-c", "yes rotten | dd of=$(ls /host"+layout.ContainerdRoot+"/io.containerd.metadata*/meta.db) bs=4096 seek=2 count=400 conv=notrunc")
	t.Log("overwrote the database:", err)
	n.Run(t, "services", "restart", "containerd")
	n.AwaitService(t, "containerd", func(s clitest.Service) bool {
		return s.State == "running" && strings.Contains(s.LastError, "database is damaged")
	})
	n.Shows(t, "the imported image "+tools+" was lost", "status")
	n.Await(t, "Running", "kubectl", "get", "pod", "bystander")
	graphtest.Eventually(t, n.Patience, func() error {
		if strings.HasPrefix(n.kubectl(t, "get", "pod", "bystander", "-o", "jsonpath={..containerStatuses[0].containerID}"), before) {
			return errors.New("the bystander has its old container")
		}
		return nil
	})
	n.awaitBystander(t, asBuilt)
	equal(t, "web servers", strings.Count(n.Run(t, "inspect", "processes"), "httpd"), 1)
	equal(t, "pods' links", strings.Count(n.Run(t, "inspect", "links"), "\nveth"), 1)
}

func (n *node) aDamagedFilesystemAndCheckpointsAreMended(t *testing.T) {
	checkpoints := []string{"cpu_manager_state", "memory_manager_state", "allocated_pods_state", "actuated_pods_state", "dra_manager_state"}
	n.Run(t, "images", "import", rig.Archive(t, rig.Program(t, "github.com/keelson-os/keelson/qemu-tests/testdata/scribble"), "imported.test/scribble:1"))
	n.onHost(t, layout.KubeletRoot, "for file in "+strings.Join(checkpoints, " ")+"; do echo rotten >$file; done; sync")
	// The container cannot be cleared away on what is by then read-only.
	_, err := n.Try(t.Context(), "debug", "imported.test/scribble:1", "--", "/scribble", "/host/var/scribbled", "/host/dev/mapper/keelson-data")
	t.Log("overwrote a folder:", err)
	n.Await(t, "/var has had an error", "status")
	n.Run(t, "reboot", "--force", "--no-wait")
	n.Await(t, "keelson disks repair data", "services")
	n.Refuses(t, "pass --yes", "disks", "repair", "data")
	n.Shows(t, "FILE SYSTEM WAS MODIFIED", "disks", "repair", "data", "--yes")
	n.AwaitReady(t)
	n.Shows(t, ".e2undo", "inspect", "files", layout.Repairs)
	for _, file := range checkpoints {
		n.Shows(t, layout.KubeletRoot+"/"+file, "logs", "kubelet", "--severity", "error")
	}
	n.awaitBystander(t, asBuilt)
}
