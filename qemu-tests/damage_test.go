//go:build qemu

package qemutests

import (
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func (n *node) aDamagedFilesystemIsFixed(t *testing.T) {
	const scribble = "imported.test/scribble:1"
	program := rig.Program(t, "github.com/keelson-os/keelson/qemu-tests/testdata/scribble")
	n.Run(t, "images", "import", rig.Archive(t, program, scribble))
	// The container cannot be cleared away on what is by then read-only.
	_, err := n.Try(t.Context(), "debug", scribble, "--",
		"/scribble", "/host/var/scribbled", "/host/dev/mapper/keelson-data")
	t.Log("overwrote a directory:", err)
	n.Await(t, "/var has had an error", "status")
	n.Run(t, "reboot", "--force", "--no-wait")
	n.Await(t, "keelson disks repair data", "services")
	n.Refuses(t, "pass --yes", "disks", "repair", "data")
	n.Shows(t, "FILE SYSTEM WAS MODIFIED", "disks", "repair", "data", "--yes")
	n.AwaitReady(t)
	n.Shows(t, ".e2undo", "inspect", "files", layout.Repairs)
	n.AwaitBystander(t, rig.AsBuilt)
}
