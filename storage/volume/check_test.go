package volume

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/process"
)

// A process can have only one.
var reaper = sync.OnceValue(func() *process.Reaper { return process.NewReaper("") })

func tool(t *testing.T, input, name string, args ...string) string {
	t.Helper()
	out, err := reaper().RunAs(t.Context(), "/sbin/"+name, []byte(input), name, args...)
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

// filesystem returns an image with the file /photos/cat, after debugfs's commands.
func filesystem(t *testing.T, commands string) string {
	t.Helper()
	image := filepath.Join(t.TempDir(), "image")
	tool(t, "", "mke2fs", "-q", "-t", "ext4", "-b", "4096", "-O", "metadata_csum,quota,project", image, "16M")
	tool(t, "mkdir photos\ncd photos\nwrite /dev/null cat\ncd /\n", "debugfs", "-w", "-f", "-", image)
	// debugfs keeps no quotas, so e2fsck has something to fix, and says so in its status.
	_, _ = reaper().RunAs(t.Context(), "/sbin/e2fsck", nil, "e2fsck", "-fy", image)
	tool(t, commands, "debugfs", "-w", "-f", "-", image)
	return image
}

func checked(t *testing.T, c *Checker, image string) error {
	result := make(chan error, 1)
	graphtest.Run(t, graph.Service{Name: "data", Run: func(ctx context.Context) error {
		result <- c.check(ctx, "data", image)
		return nil
	}})
	return <-result
}

func TestWhatAPowerCutLeavesNeedsNoConsent(t *testing.T) {
	image := filesystem(t, "journal_open\njournal_write -b 4000 /dev/zero\njournal_close\n")
	needsRecovery := func() bool { return strings.Contains(tool(t, "", "dumpe2fs", "-h", image), "needs_recovery") }
	if !needsRecovery() {
		t.Fatal("the journal is empty")
	}
	if err := checked(t, &Checker{Reaper: reaper(), Program: "/sbin/e2fsck"}, image); err != nil || needsRecovery() {
		t.Errorf("the journal was not replayed: %v", err)
	}
}

func TestARepairThatMayLoseFilesWaitsToBeAskedAndCanBeUndone(t *testing.T) {
	image := filesystem(t, "zap_block -f photos -p 0x55 0\nssv state 2\n")
	read := func() []byte {
		data, err := os.ReadFile(image)
		if err != nil {
			t.Fatal(err)
		}
		return data[4096:] // the superblock notes each check
	}
	before := read()
	c := &Checker{Reaper: reaper(), Program: "/sbin/e2fsck"}
	place := Undo{Dir: t.TempDir()}
	earlier := filepath.Join(place.Dir, "data-20200102T030405Z.e2undo")
	others := filepath.Join(place.Dir, "data-2-20200102T030405Z.e2undo")
	for _, path := range []string{earlier, others} {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if _, _, err := c.Repair(t.Context(), "data", place); err == nil {
		t.Error("a volume that was not refused is repaired")
	}
	if err := checked(t, c, image); err == nil || !strings.Contains(err.Error(), `"keelson disks repair data"`) {
		t.Errorf("the check gives %v", err)
	}
	if got := reason.Of(c.Refusal("data")); got != reason.FilesystemNeedsRepair {
		t.Errorf("the refusal has the code %q", got)
	}
	if report, err := c.Examine(t.Context(), "data"); !strings.Contains(report, "directory corrupted") {
		t.Errorf("the damage is not shown: %v\n%s", err, report)
	}
	_, _, err := c.Repair(t.Context(), "data", Undo{Dir: place.Dir, Spare: 1 << 60})
	if err == nil || !strings.Contains(err.Error(), "too little for an undo file") {
		t.Errorf("with no room the repair gives %v", err)
	}
	if !bytes.Equal(read(), before) {
		t.Fatal("the filesystem was changed unasked")
	}

	report, undo, err := c.Repair(t.Context(), "data", place)
	if err != nil || !strings.Contains(report, "WAS MODIFIED") {
		t.Fatalf("the repair gives %v\n%s", err, report)
	}
	if left, _ := filepath.Glob(place.Dir + "/*"); !slices.Equal(left, []string{others, undo}) {
		t.Errorf("the undo files are %q", left)
	}
	if err := c.Refusal("data"); err != nil {
		t.Errorf("after the repair: %v", err)
	}
	tool(t, "", "e2fsck", "-fn", image)
	tool(t, "", "e2undo", undo, image)
	if !bytes.Equal(read(), before) {
		t.Error("the undo file does not bring the filesystem back")
	}
}

func TestARepairStopsAtTheLimitOfItsUndoFile(t *testing.T) {
	// It stands for an e2fsck that has changed more than a GiB, and is not done. The file is all a hole.
	program := filepath.Join(t.TempDir(), "e2fsck")
	script := "#!/bin/sh\n/usr/bin/truncate -s 1025M \"$4\"\nexec /bin/sleep 60\n"
	if err := os.WriteFile(program, []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	c := &Checker{Reaper: reaper(), Program: program, damaged: map[string]string{"data": "image"}}
	_, _, err := c.Repair(t.Context(), "data", Undo{Dir: t.TempDir()})
	if err == nil || !strings.Contains(err.Error(), "reached its limit") || c.Refusal("data") == nil {
		t.Errorf("the repair gives %v, and the mount %v", err, c.Refusal("data"))
	}
}
