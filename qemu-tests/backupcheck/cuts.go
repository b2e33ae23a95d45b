package backupcheck

import (
	"bufio"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// Cuts are power cuts of a cluster's only node.
type Cuts struct {
	Cluster
	// Cut pulls the plug.
	Cut func(*testing.T)
	// Every is the interval of the scheduled backups.
	Every string
	// Rounds is how often each kind of cut is made.
	Rounds int
}

// Check cuts the power while packs and manifests are uploaded, while packs are pruned, and while a volume is restored.
// One volume stays as it is. The other is rewritten all the time, so that each backup has packs to add and to prune.
func (c Cuts) Check(t *testing.T) {
	files := c.FillVolume(t, "files", rig.Node, 24)
	c.Claim(t, "churn", "64Mi", "")
	c.RunPod(t, rig.Pod{
		Name:   "churn",
		Claim:  "churn",
		Script: "while :; do head -c 500000 /dev/urandom >/data/new; mv /data/new /data/file; sleep 2; done",
	})
	c.Schedule(t, "keep: 2, every: "+c.Every)
	c.Bucket.AwaitNew(t)
	moments := []struct{ name, method, path string }{
		{"APack", http.MethodPut, "/packs/"},
		{"AManifest", http.MethodPut, ".volumes"},
		{"APrune", http.MethodDelete, c.VolumeOf(t, "churn")},
	}
	for range c.Rounds {
		for _, m := range moments {
			t.Run("During"+m.name, func(t *testing.T) {
				c.Bucket.During(t, m.method, m.path, func() { c.Cut(t) })
				c.verifyAll(t)
				c.Run(t, "vm", "start", rig.Node)
			})
		}
	}
	// This one is made from the index that has been through all those cuts.
	newest := c.Bucket.AwaitNew(t)
	c.Schedule(t, "off: true")
	c.Kubectl(t, "delete", "pod", "churn")
	restore := []string{"volumes", "restore", "default/files", "--from", newest, "--s3", c.Bucket.File, "--yes"}
	for round := range c.Rounds {
		t.Run("DuringARestore", func(t *testing.T) { c.cutARestore(t, restore, files, round) })
	}
	c.verifyAll(t)
}

func (c Cuts) verifyAll(t *testing.T) {
	t.Helper()
	all := c.Bucket.Finished()
	if len(all) == 0 {
		t.Fatal("the bucket has no finished backup")
	}
	for _, backup := range all {
		c.Run(t, "backups", "verify", backup.Name, "--s3", c.Bucket.File)
	}
}

// cutARestore checks that the volume is whole afterwards, as it was or as in the backup, and that a second try works.
func (c Cuts) cutARestore(t *testing.T, restore []string, inBackup string, round int) {
	c.Shell(t, "files-0", "echo since >/data/later && sync")
	before := c.Files(t, "files")

	cmd := c.Command(t.Context(), restore...)
	progress := bufio.NewScanner(rig.Must[io.ReadCloser](t)(cmd.StderrPipe()))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	for !strings.Contains(progress.Text(), restoreBegins) {
		if !progress.Scan() {
			t.Fatalf("the restore has not begun: %v", cmd.Wait())
		}
	}
	time.Sleep(rand.N(time.Duration(round+1) * 100 * time.Millisecond))
	c.Cut(t)
	_ = cmd.Process.Kill() // It may have failed by itself.
	t.Log("the restore:", cmd.Wait())

	c.Run(t, "vm", "start", rig.Node)
	c.AwaitReady(t)
	if after := c.Files(t, "files"); after != before && after != inBackup {
		t.Errorf("the volume is neither as it was nor as in the backup:\n%s", after)
	}
	c.Run(t, restore...)
	c.CheckFiles(t, "files", inBackup)
}

const restoreBegins = "estoring"
