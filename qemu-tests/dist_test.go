//go:build qemu

package qemutests

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/image"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestTheArchiveNeedsNoCheckoutAndNoGo(t *testing.T) {
	const emulator = "qemu-system-x86_64"
	b := image.Builder{Out: t.TempDir(), Release: must[image.Manifest](t)(image.ManifestFormat.Load(rig.Out(image.ManifestFile))).Release}
	stock(t, "", "cp", "--sparse=always", rig.Out(image.CLIFile), rig.Out(image.DiskFile), rig.Out(image.UpdateFile), rig.Out(image.ManifestFile), b.Out)
	t.Chdir("..")
	if err := b.Archive(t.Context()); err != nil {
		t.Fatal(err)
	}
	elsewhere, path := t.TempDir(), t.TempDir()
	unpacked := filepath.Join(elsewhere, b.ArchiveName())
	stock(t, "", "tar", "xf", filepath.Join(b.Out, b.ArchiveName()+".tar.gz"), "--directory", elsewhere)
	n := &node{Cluster: rig.New(t, localcluster.QEMU)}
	t.Chdir(unpacked)
	stock(t, "", "sha256sum", "--check", "--strict", "SHA256SUMS")

	if err := os.RemoveAll(b.Out); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(must[string](t)(exec.LookPath(emulator)), filepath.Join(path, emulator)); err != nil {
		t.Fatal(err)
	}
	n.Program = filepath.Join(unpacked, image.CLIFile)
	t.Setenv("PATH", path)
	t.Chdir(elsewhere)
	n.Run(t, "up")
	// These are the README's commands.
	n.kubectl(t, "run", "first", "--image=keelson.internal/pause:1")
	n.kubectl(t, "wait", "--for=condition=Ready", "pod/first", "--timeout=3m")
	n.Shows(t, "kubelet", "services")
	n.Run(t, "down")
}
