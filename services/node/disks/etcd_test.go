package disks

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/base/atomicfile"
)

func TestEtcdsDataMovesAndLeavesNothingBehind(t *testing.T) {
	home := filepath.Join(t.TempDir(), "etcd")
	first := filepath.Join(t.TempDir(), "etcd")
	second := filepath.Join(t.TempDir(), "etcd")
	write := func(dir, content string) {
		if err := atomicfile.WriteFile(filepath.Join(dir, "member", content), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(home, "data")
	// These are what power cuts leave.
	write(first+".partial", "stale")
	write(home+".next", "stale")
	for _, to := range []string{home, first, first, second, home} {
		if err := move(home, to); err != nil {
			t.Fatal(err)
		}
		resolved, _ := filepath.EvalSymlinks(home)
		files, _ := filepath.Glob(filepath.Join(to, "member", "*"))
		content, _ := os.ReadFile(filepath.Join(home, "member", "data"))
		if resolved != to || string(content) != "data" || len(files) != 1 {
			t.Fatalf("after the move to %s it is at %s, with %v", to, resolved, files)
		}
	}
	for _, left := range []string{first, first + ".partial", second, home + ".next"} {
		if _, err := os.Lstat(left); err == nil {
			t.Errorf("%s is left", left)
		}
	}
}

// member writes a directory of etcd data.
func member(t *testing.T, dir, content string) {
	t.Helper()
	if err := atomicfile.WriteFile(filepath.Join(dir, "member", "db"), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// holds returns the content of the directories that match a pattern.
func holds(pattern string) (all []string) {
	files, _ := filepath.Glob(filepath.Join(pattern, "member", "db"))
	for _, file := range files {
		content, _ := os.ReadFile(file)
		all = append(all, string(content))
	}
	return all
}

func TestEtcdDataThatIsFoundOnADiskIsNeitherDeletedNorUsed(t *testing.T) {
	home, to := filepath.Join(t.TempDir(), "etcd"), filepath.Join(t.TempDir(), "etcd")
	member(t, home, "own")
	member(t, to, "found")
	if err := move(home, to); err != nil {
		t.Fatal(err)
	}
	if used, kept := holds(home), holds(to+".found-*"); fmt.Sprint(used, kept) != "[own] [found]" {
		t.Errorf("in use is %q, and kept is %q", used, kept)
	}
}

func TestAMoveStopsAtTheFirstStepThatFails(t *testing.T) {
	// The link cannot be made, in a directory that is not there.
	home, to := filepath.Join(t.TempDir(), "file", "etcd"), filepath.Join(t.TempDir(), "etcd")
	if err := os.Symlink("nowhere", filepath.Dir(home)); err != nil {
		t.Fatal(err)
	}
	member(t, to, "found")
	if err := move(home, to); err == nil || fmt.Sprint(holds(to+"*")) != "[found]" {
		t.Errorf("the disk holds %q after: %v", holds(to+"*"), err)
	}
}
