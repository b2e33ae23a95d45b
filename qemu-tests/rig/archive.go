package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/image/builder"
)

// UnpackRelease packs the files of "make build" as "make dist" does, unpacks that archive in a directory,
// and checks its sums. It returns the one directory that the archive holds.
// It changes the working directory until the test ends, so the test cannot be a parallel one.
func UnpackRelease(t testing.TB, into string) string {
	t.Helper()
	run := func(dir, name string, args ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir = dir
		if said, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, said)
		}
	}
	manifest, err := builder.ManifestFormat.Load(Out(builder.ManifestFile))
	check(t, err)
	b := builder.Builder{Out: t.TempDir(), Release: manifest.Release}
	run(Out(""), "cp", "--sparse=always", builder.CLIFile, builder.DiskFile, builder.UpdateFile, builder.ManifestFile,
		b.Out)
	t.Chdir(Out("..")) // the builder takes the manual from there
	check(t, b.Archive(t.Context()))

	run(into, "tar", "xf", filepath.Join(b.Out, b.ArchiveName()+".tar.gz"))
	check(t, os.RemoveAll(b.Out))
	unpacked := filepath.Join(into, b.ArchiveName())
	run(unpacked, "sha256sum", "--check", "--strict", "SHA256SUMS")
	return unpacked
}
