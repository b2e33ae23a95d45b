//go:build qemu

package qemutests

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestTheArchiveBootsWithOnlyQEMUAndItsFirmware(t *testing.T) {
	const emulator = "qemu-system-x86_64"
	elsewhere, path := t.TempDir(), t.TempDir()
	unpacked := rig.UnpackRelease(t, elsewhere)
	c := rig.New(t, localcluster.QEMU)
	if err := os.Symlink(rig.Must[string](t)(exec.LookPath(emulator)), filepath.Join(path, emulator)); err != nil {
		t.Fatal(err)
	}
	c.Program = filepath.Join(unpacked, builder.CLIFile)
	t.Setenv("PATH", path)
	t.Chdir(elsewhere)

	// These are the README's commands.
	c.Run(t, "up")
	c.Kubectl(t, "run", "first", "--image=keelson.internal/pause:1")
	c.Kubectl(t, "wait", "--for=condition=Ready", "pod/first", "--timeout=3m")
	rig.Equal(t, "the kubelet", c.Services(t)["kubelet"].State, "running")
	c.Run(t, "down")
}
