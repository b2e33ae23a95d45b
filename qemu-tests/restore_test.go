//go:build qemu

package qemutests

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
)

// takesBackups is here as well as in namespaces, since only a machine has the real filesystems.
func (n *node) takesBackups(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cluster.backup")
	n.Run(t, "backup", file)
	n.Shows(t, `"result": "verified"`, "backups", "verify", file, "-o", "json")
	n.Run(t, "backup", file, "--no-volumes") // a file of its own kind
	isWhole := func(row struct{ Name string }) bool { return strings.HasSuffix(row.Name, ".backup") }
	stored := clitest.AwaitRow(t, n.CLI, isWhole, "backups", "list")
	n.Run(t, "backups", "fetch", stored.Name, "--to", file)
}
