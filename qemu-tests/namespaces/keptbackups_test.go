package namespaces

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
)

// keptOn returns the name of a node's newest kept backup for each reason.
func (c *cluster) keptOn(t *testing.T, name string) map[string]string {
	t.Helper()
	kept := map[string]string{}
	for _, row := range clitest.Rows[backupRow](t, c.CLI, "--node", name, "backups", "list") {
		if row.Kept != "" {
			kept[row.Kept] = row.Name
		}
	}
	return kept
}

// awaitKeptBackup waits until a backup has been kept for that reason.
func (c *cluster) awaitKeptBackup(t *testing.T, reason string, flags ...string) {
	t.Helper()
	list := append([]string{"backups", "list"}, flags...)
	clitest.AwaitRow(t, c.CLI, func(row backupRow) bool { return row.Kept == reason }, list...)
}

func TestAMistakenRecoveryIsUndone(t *testing.T) {
	if !apart(t) {
		return
	}
	c := newCluster(t)
	c.seed(t, "b", "controller")
	c.AwaitAllReady(t, 2)
	c.introduce(t, "b")
	a, b := c.nodes["a"], c.nodes["b"]
	obstacle := a.stored(layout.Backups, "kept")
	clitest.InTurn(t, []clitest.Step{
		{Name: "TheOneThatGoesOnHasOldData", Run: func(t *testing.T) {
			b.Off(t)
			rollBack := snapshotDisk(t, b)
			b.On(t)
			c.AwaitAllReady(t, 2)
			c.KeepSecret(t)
			a.Off(t)
			b.Off(t)
			rollBack(t)
			b.On(t)
			c.Await(t, "no quorum", "--node", "b", "status")
			c.Run(t, "--node", "b", "recover", "quorum", "--yes")
			c.Refuses(t, "not found", clitest.ReadSecret("--node", "b")...)
		}},
		{Name: "NothingIsErasedUnlessItIsSaved", Run: func(t *testing.T) {
			if err := os.MkdirAll(filepath.Dir(obstacle), 0o700); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(obstacle, nil, 0o600); err != nil {
				t.Fatal(err)
			}
			a.On(t)
			c.Await(t, "cannot be saved as a backup, so nothing was erased", "--node", "a", "status")
			awaitFile(t, a.stored(layout.ControllerSecrets), `"founder"`)
			must[os.FileInfo](t)(os.Stat(database(a)))
		}},
		{Name: "TheReturningControllersBackupBringsTheSecretBack", Run: func(t *testing.T) {
			if err := os.Remove(obstacle); err != nil {
				t.Fatal(err)
			}
			c.Run(t, "--node", "a", "services", "restart", "seat")
			c.awaitKeptBackup(t, "unseated")
			c.AwaitAllReady(t, 2)
			restoreOn(t, c.CLI, a, c.keptOn(t, "a")["unseated"], "--node", "a", "--force")
			c.AwaitAllReady(t, 2)
			c.AwaitOutput(t, clitest.KeptPassword, clitest.ReadSecret("--node", "b")...)
			c.expectVoters(t, "a b")
		}},
		{Name: "EachReplacedStateStaysUntilItIsDeleted", Run: func(t *testing.T) {
			onA, onB := c.keptOn(t, "a"), c.keptOn(t, "b")
			if onA["restore"] == "" || onB["recovery"] == "" || onB["unseated"] == "" {
				t.Fatalf("a has kept %v, and b %v", onA, onB)
			}
			c.Run(t, "backups", "fetch", onB["recovery"], "--to", filepath.Join(t.TempDir(), "file"))
			c.Refuses(t, "pass --yes", "backups", "delete", onB["recovery"])
			c.Refuses(t, "there is no backup", "backups", "delete", onB["recovery"], "../seat.json", "--yes")
			c.Shows(t, onB["recovery"], "backups", "list", "--at", b.api)
			c.Run(t, "backups", "delete", onB["recovery"], "--yes")
			if left := c.keptOn(t, "b"); len(left) != 1 || left["unseated"] == "" {
				t.Errorf("b is left with %v", left)
			}
		}},
	})
}
