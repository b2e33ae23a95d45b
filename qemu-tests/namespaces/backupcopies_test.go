package namespaces

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/storage/backupfile"
)

func TestLongALoneControllerIsRestoredFromAWorkersCopy(t *testing.T) {
	if !apart(t) {
		return
	}
	c := newCluster(t)
	c.seed(t, "v", "worker")
	c.seed(t, "w", "worker")
	c.KeepSecret(t)
	c.AwaitAllReady(t, 3)
	c.introduce(t, "v") // The other is reached through it.
	copies := func(t *testing.T, worker string) []backupfile.Entry {
		return must[[]backupfile.Entry](t)(backupfile.List(c.nodes[worker].stored(layout.BackupCopies)))
	}
	var name string
	clitest.InTurn(t, []clitest.Step{
		{Name: "EachWorkerKeepsOnlyTheNewest", Run: func(t *testing.T) {
			c.configure(t, "backups: {every: 10s}\n")
			c.awaitBackup(t, "--node", "w")
			clitest.AwaitRows(t, c.CLI, func(all []backupRow) bool {
				onWorkers := slices.DeleteFunc(slices.Clone(all), func(row backupRow) bool { return row.Place == "a" })
				return len(onWorkers) == 2 && onWorkers[0].Name == onWorkers[1].Name
			}, "backups", "list")
		}},
		{Name: "ItIsFoundWhileTheControllerIsDead", Run: func(t *testing.T) {
			c.nodes["a"].Off(t)
			c.nodes["w"].Off(t) // A copy outlasts a power cut.
			c.nodes["w"].On(t)
			held := copies(t, "w")
			name = held[len(held)-1].Name
			c.Await(t, name, "--node", "w", "backups", "list")
			if err := os.RemoveAll(c.nodes["v"].stored(layout.BackupCopies)); err != nil {
				t.Fatal(err)
			}
			listed, err := c.Command(t.Context(), "backups", "list").Output()
			clitest.Mentions(t, string(listed), name)
			if err == nil {
				t.Error("it does not fail for the controller")
			}
			c.Run(t, "backups", "fetch", name, "--to", filepath.Join(t.TempDir(), "cluster.backup"))
		}},
		{Name: "ANewMachineIsRestoredFromIt", Run: func(t *testing.T) {
			fresh, code := c.blank(t)
			restoreOn(t, c.CLI, fresh, name, fresh.api, code)
			c.nodes["a"] = fresh
			c.introduce(t, "a")
			c.AwaitAllReady(t, 3)
			c.HasSecret(t)
		}},
		{Name: "TheCopyFromBeforeTheRestoreStaysUntilItIsDeleted", Run: func(t *testing.T) {
			c.awaitBackup(t, "--node", "w")
			c.Shows(t, name, "--node", "w", "backups", "list")
			c.Run(t, "backups", "delete", name, "--yes")
			if slices.ContainsFunc(copies(t, "w"), func(e backupfile.Entry) bool { return e.Name == name }) {
				t.Errorf("%s is still there", name)
			}
		}},
	})
}
