package namespaces

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

type userRow struct{ Name, State string }

// copyOfHome returns a CLI whose home is as this one's is now, and learns nothing of what this one does.
func copyOfHome(t *testing.T, c clitest.CLI) clitest.CLI {
	copied := newCLI(t)
	if err := os.CopyFS(copied.Home, os.DirFS(c.Home)); err != nil {
		t.Fatal(err)
	}
	return copied
}

func TestARestoreBringsBackNobodyWhoWasRevoked(t *testing.T) {
	if !apart(t) {
		return
	}
	c, file := newCluster(t), filepath.Join(t.TempDir(), "cluster.backup")
	c.seed(t, "w", "worker")
	c.seed(t, "x", "worker")
	c.AwaitAllReady(t, 3)
	ada, bob := c.AddUser(t, "ada", "admin"), c.AddUser(t, "bob", "admin")
	c.AddUser(t, "carl", "reader")
	c.Run(t, "tokens", "create")
	c.Run(t, "backup", file)
	c.nodes["x"].Off(t) // as if stolen: it never hears of its removal
	c.Run(t, "users", "revoke", "ada")
	c.Run(t, "nodes", "remove", "x", "--yes")
	// Only the worker will know of this one.
	copyOfHome(t, c.CLI).Run(t, "users", "revoke", "bob")
	graphtest.Eventually(t, c.Patience, func() error {
		list, err := membership.ListFormat.Load(c.nodes["w"].stored(layout.MemberList))
		if !slices.ContainsFunc(
			list.Keys.Users,
			func(u membership.User) bool { return u.Name == "bob" && u.Revoked },
		) {
			return errors.Join(errors.New("the worker has not saved it"), err)
		}
		return nil
	})
	c.cutAll(t)

	fresh, code := c.blank(t)
	listed := c.Run(t, "restore", "--yes", file, fresh.api, code)
	if !strings.Contains(listed, "\ncarl ") || !strings.Contains(listed, "\nbob ") ||
		strings.Contains(listed, "\nada ") {
		t.Errorf("with what the home knows, these have access:\n%s", listed)
	}
	c.nodes["a"] = fresh
	c.introduce(t, "a")
	rig.Equal(t, "the tokens", len(clitest.Rows[struct{ ID string }](t, c.CLI, "tokens", "list")), 0)
	c.nodes["x"].On(t)
	c.nodes["w"].On(t)
	c.AwaitMember(t, "w", "connected")
	users := clitest.Rows[userRow](t, c.CLI, "users", "list")
	if want := []userRow{
		{"admin", "active"},
		{"ada", "revoked"},
		{"bob", "revoked"},
		{"carl", "active"},
	}; !slices.Equal(
		users,
		want,
	) {
		t.Errorf("once the worker is back, the users are %v", users)
	}
	for _, user := range []clitest.CLI{ada, bob} {
		rack := c.Rack
		rack.CLI = user
		rack.Introduce(t, "a", fresh.Server)
		user.Refuses(t, "is revoked", "--node", "a", "services")
	}
	c.nodes["x"].AwaitConsole(t, "follower is running")
	c.Run(t, "nodes", "locate", fresh.api, c.nodes["x"].api) // no controller calls on it
	c.nodes["x"].AwaitConsole(t, "no longer accepts this node")

	// A node that has lost its identity still knows who is revoked, though its seed names the first admin.
	heir := c.AddUser(t, "heir", "admin")
	heir.Run(t, "users", "revoke", "admin")
	w := c.nodes["w"]
	awaitFile(t, w.stored(layout.MemberList), `"role":"admin","revoked":true},{"name":"ada"`)
	w.Off(t)
	w.writeState(t, layout.Identity, "damaged")
	w.On(t)
	logs := []string{"logs", "init", "--at", w.api, "--fingerprint", w.AwaitConsole(t, `temporary key (\w+)`)[1]}
	w.AwaitConsole(t, "damaged keelson-identity")
	w.AwaitConsole(t, "network is running")
	c.Refuses(t, "the user admin is revoked", logs...)
	heir.Shows(t, "is starting", logs...)
}

// What the two keys do to firmware and disks is shown under QEMU.
func TestLongTheOwnersKeysAreReplacedAndOutlastARestore(t *testing.T) {
	if !apart(t) {
		return
	}
	c, dir := newCluster(t), t.TempDir()
	c.Patience = rotationPatience
	c.seed(t, "w", "worker")
	c.AwaitAllReady(t, 2)
	c.KeepSecret(t)
	before, after, own := filepath.Join(dir, "before"), filepath.Join(dir, "after"), state.Home(c.Home)
	c.Run(t, "backup", before)
	old := state.Home(copyOfHome(t, c.CLI).Home)
	certificates := clitest.Rows[clitest.Certificate](t, c.CLI, "certs", "list")
	regain := func(key string) []string {
		return []string{"recover", "access", "--key", key, "--address", c.nodes["a"].api, "--yes"}
	}
	read := func(path string) string { return string(must[[]byte](t)(os.ReadFile(path))) }

	c.nodes["w"].Off(t)
	c.Refuses(t, "pass --yes", "keys", "rotate", "image")
	c.Refuses(t, "w is unreachable", "keys", "rotate", "image", "--yes")
	certificate := read(own.ImageCertificateFile())
	stranger := newCLI(t)
	stranger.Run(t, "init")
	c.Refuses(t, "is not the cluster's recovery key",
		"keys", "rotate", "recovery", "--yes", "--key", state.Home(stranger.Home).RecoveryFile())
	c.Refuses(t, "held up by w", "keys", "rotate", "recovery", "--yes", "--timeout", "30s")
	recovery := read(own.RecoveryFile())
	c.AwaitNodeReady(t, "a")
	newCLI(t).Refuses(t, "may have been replaced", regain(old.RecoveryFile())...)

	c.nodes["w"].On(t)
	c.AwaitMember(t, "w", "connected")
	c.Run(t, "keys", "rotate", "image")
	c.Run(t, "keys", "rotate", "recovery")
	if read(own.ImageCertificateFile()) != certificate || certificate == read(old.ImageCertificateFile()) {
		t.Error("the two runs have not made just one image key")
	}
	if read(own.RecoveryFile()) != recovery || recovery == read(old.RecoveryFile()) {
		t.Error("the two runs have not made just one recovery key")
	}
	c.AwaitAllReady(t, 2)
	c.CheckReplaced(t, certificates)
	c.HasSecret(t)
	newCLI(t).Run(t, regain(own.RecoveryFile())...)
	c.Run(t, "backup", after)
	c.Refuses(t, "another recovery key", "restore", after, "--yes", "--key", old.RecoveryFile())

	// The worker keeps the newer CAs, which the backup's vouch for. No home may follow it there.
	c.Run(t, "restore", "--yes", before, "--key", old.RecoveryFile())
	heir := newCLI(t)
	heir.Run(t, regain(own.RecoveryFile())...)
	rack := c.Rack
	rack.CLI = heir
	rack.Introduce(t, "w", c.nodes["w"].Server)
	for _, user := range []clitest.CLI{c.CLI, heir} {
		user.Run(t, "--node", "w", "services")
		user.HasSecret(t)
	}

	c.cutAll(t)
	fresh, code := c.blank(t)
	c.Run(t, "restore", "--yes", before, fresh.api, code, "--key", old.RecoveryFile())
	c.nodes["a"] = fresh
	c.HasSecret(t)
	newCLI(t).Refuses(t, "may have been replaced", regain(old.RecoveryFile())...)
	newCLI(t).Run(t, regain(own.RecoveryFile())...)
	c.Run(t, "backup", after)
	c.Refuses(t, "another recovery key", "restore", after, "--yes", "--key", old.RecoveryFile())
}
