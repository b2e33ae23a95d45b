package backupcheck

import (
	"bufio"
	"io"
	"net/http"
	"os/exec"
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
	moments := []struct {
		name    string
		request Request
	}{
		{"DuringAPack", Request{Method: http.MethodPut, Path: "/packs/"}},
		{"DuringAManifest", Request{Method: http.MethodPut, Path: ".volumes"}},
		{"DuringAPrune", Request{Method: http.MethodDelete, Path: c.VolumeOf(t, "churn")}},
	}
	for range c.Rounds {
		for _, m := range moments {
			t.Run(m.name, func(t *testing.T) {
				c.Bucket.During(t, m.request, func() {}, func() { c.Cut(t) })
				c.verifyAll(t)
				c.Run(t, "vm", "start", rig.Node)
			})
		}
	}
	// This one is made from the index that has been through all those cuts.
	newest := c.Bucket.AwaitNew(t)
	c.Schedule(t, "off: true")
	c.Kubectl(t, "delete", "pod", "churn")
	r := cutRestore{Cuts: c, inBackup: files, args: []string{
		"volumes", "restore", "default/files", "--from", newest, "--s3", c.Bucket.ProxiedFile(t), "--yes",
	}}
	for range c.Rounds {
		t.Run("WhileARestoreWrites", func(t *testing.T) { r.check(t, r.cutWhileItWrites) })
		t.Run("BeforeARestoreRestartsThePod", func(t *testing.T) { r.check(t, r.cutOnceItHasWritten) })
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

// A cutRestore is a restore in place that a power cut interrupts.
type cutRestore struct {
	Cuts
	args     []string
	inBackup string
}

// check checks that the volume is whole after the cut, and that a second try works. cut starts the command, and reports
// whether the node had acknowledged the restored files.
func (r cutRestore) check(t *testing.T, cut func(*testing.T, *exec.Cmd) bool) {
	r.Shell(t, "files-0", "echo since >/data/later && sync")
	want := r.Files(t, "files")
	cmd := r.Command(t.Context(), r.args...)
	if acknowledged := cut(t, cmd); acknowledged {
		want = r.inBackup
	}
	_ = cmd.Process.Kill() // It may have failed by itself.
	t.Log("the restore:", cmd.Wait())

	r.Run(t, "vm", "start", rig.Node)
	r.AwaitReady(t)
	r.CheckFiles(t, "files", want)
	r.Run(t, r.args...)
	r.CheckFiles(t, "files", r.inBackup)
}

func (r cutRestore) cutWhileItWrites(t *testing.T, cmd *exec.Cmd) bool {
	r.Bucket.During(t, Request{Method: http.MethodGet, Path: "/packs/", After: 3}, func() { start(t, cmd) }, func() {
		time.Sleep(2 * time.Second) // for the node to write what came before
		r.Cut(t)
	})
	return false
}

func (r cutRestore) cutOnceItHasWritten(t *testing.T, cmd *exec.Cmd) bool {
	progress := bufio.NewScanner(rig.Must[io.ReadCloser](t)(cmd.StderrPipe()))
	start(t, cmd)
	for !strings.Contains(progress.Text(), "its files are on") {
		if !progress.Scan() {
			t.Fatalf("the restore has not written the files: %v", cmd.Wait())
		}
	}
	r.Cut(t)
	return true
}

func start(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
}
