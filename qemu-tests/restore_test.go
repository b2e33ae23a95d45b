//go:build qemu

package qemutests

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
)

// takesBackups is here as well as in namespaces, since only a machine has the real filesystems.
func (n *node) takesBackups(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cluster.backup")
	n.Run(t, "backup", file)
	n.Run(t, "backup", file) // a file of its own kind
	type row struct{ Name string }
	stored := clitest.AwaitRow(t, n.CLI, func(r row) bool { return strings.HasSuffix(r.Name, ".backup") }, "backups", "list")
	n.Run(t, "backups", "fetch", stored.Name, "--to", file)
}
