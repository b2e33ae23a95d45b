package namespaces

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/storage/backupfile"
)

func TestALoneControllerGetsOutOfEachDeadEnd(t *testing.T) {
	if !apart(t) {
		return
	}
	c := newCluster(t)
	c.KeepSecret(t)
	a, backup := c.nodes["a"], filepath.Join(t.TempDir(), "backup")
	c.Run(t, "backup", backup)

	t.Run("BackupsAreFetchedWithoutAnIdentity", func(t *testing.T) {
		// These machines have no boot info, so only a seed can name the owner. This home does not know its secret.
		a.plantBootstrap(t, seed.Seed{Name: "a", Secret: rand.Text()})
		defer a.mislay(t, layout.Identity)()
		name := must[backupfile.Header](t)(backupfile.ReadHeader(backup)).Name()
		content := string(must[[]byte](t)(os.ReadFile(backup)))
		if err := os.MkdirAll(a.stored(layout.Backups), 0o700); err != nil {
			t.Fatal(err)
		}
		a.writeState(t, filepath.Join(layout.Backups, name), content)
		a.On(t)
		key := a.AwaitConsole(t, `its API has the temporary key ([^\r\n]+)`)[1]
		at := func(args ...string) []string { return append(args, "--at", a.api, "--fingerprint", key) }
		c.Await(t, layout.Identity+" is missing", at("status")...)
		c.Shows(t, "backups fetch NAME --at ADDRESS", at("status")...)
		c.Refuses(t, "--fingerprint", "backups", "list", "--at", a.api)
		c.Refuses(t, "does not have that fingerprint", "backups", "list", "--at", a.api, "--fingerprint", "00")
		c.Shows(t, name, at("backups", "list")...)
		fetched := filepath.Join(t.TempDir(), "fetched")
		c.Run(t, at("backups", "fetch", name, "--to", fetched)...)
		if string(must[[]byte](t)(os.ReadFile(fetched))) != content {
			t.Error("the backup has changed on its way")
		}
	})
	t.Run("ARestoreNeedsNeitherSettingsNorEtcd", func(t *testing.T) {
		a.mislay(t, layout.Settings, filepath.Join(layout.EtcdData, "member", "wal"))
		a.On(t)
		c.Await(t, "its log is gone", "--node", "a", "status")
		restoreOn(t, c.CLI, a, backup, "--node", "a")
		c.HasSecret(t)
	})
	t.Run("ARestoredControllerGetsItsMemberListBack", func(t *testing.T) {
		a.mislay(t, layout.MemberList)
		c.repairs(t, "a", layout.MemberList)
	})
	t.Run("ARestoreGoesOnWithoutEtcdsDeadDisk", func(t *testing.T) {
		a.mislay(t, layout.EtcdData)
		dead := filepath.Join(layout.FurtherDisks, "fast", "etcd")
		if err := os.Symlink(dead, a.stored(layout.EtcdData)); err != nil {
			t.Fatal(err)
		}
		a.On(t)
		c.Await(t, "etcd-disk", "--node", "a", "status")
		restoreOn(t, c.CLI, a, backup, "--node", "a")
		c.HasSecret(t)
		clitest.Mentions(t, c.Run(t, "backups", "list"), "keys-raw")
	})
}
