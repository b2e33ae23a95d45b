package disks

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/durable"
)

func TestEtcdsDataMovesAndLeavesNothingBehind(t *testing.T) {
	home, first, second := filepath.Join(t.TempDir(), "etcd"), filepath.Join(t.TempDir(), "etcd"), filepath.Join(t.TempDir(), "etcd")
	write := func(dir, content string) {
		if err := durable.WriteFile(filepath.Join(dir, "member", content), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(home, "data")
	// These are what power cuts leave.
	write(first, "stale")
	write(home+".next", "stale")
	for _, to := range []string{home, first, first, second, home} {
		if err := move(home, to); err != nil {
			t.Fatal(err)
		}
		resolved, _ := filepath.EvalSymlinks(home)
		files, _ := filepath.Glob(filepath.Join(to, "member", "*"))
		if content, _ := os.ReadFile(filepath.Join(home, "member", "data")); resolved != to || string(content) != "data" || len(files) != 1 {
			t.Fatalf("after the move to %s it is at %s, with %v", to, resolved, files)
		}
	}
	for _, left := range []string{first, second, home + ".next"} {
		if _, err := os.Lstat(left); err == nil {
			t.Errorf("%s is left", left)
		}
	}
}
