package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// LastRelease is the commit of the newest release. What it stores must open in every later build.
const LastRelease = "1c1206f"

// BuildLastRelease builds that commit with its own Makefile, and returns the directory of the results.
// The image's version is the commit's name. A later call finds the work done.
func BuildLastRelease(t testing.TB) string {
	t.Helper()
	checkout := Out(filepath.Join("releases", LastRelease))
	out, built := filepath.Join(checkout, "out"), filepath.Join(checkout, "built")
	if _, err := os.Stat(built); err == nil {
		return out
	}
	run := func(name string, args ...string) {
		t.Helper()
		if said, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput(); err != nil {
			t.Fatalf("build the release %s, which takes a clone with its history: %s %v: %v\n%s",
				LastRelease, name, args, err, said)
		}
	}
	check(t, os.RemoveAll(checkout))
	run("git", "clone", "--quiet", "--no-checkout", filepath.Dir(Out("")), checkout)
	run("git", "-C", checkout, "checkout", "--quiet", "--detach", LastRelease)
	check(t, os.MkdirAll(filepath.Join(out, "cache"), 0o755))
	check(t, os.Symlink(Out("cache/debs"), filepath.Join(out, "cache", "debs")))
	run("make", "-C", checkout, "build", "VERSION="+LastRelease, "EXTRAS=")
	check(t, os.WriteFile(built, nil, 0o644))
	return out
}
