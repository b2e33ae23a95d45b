package namespaces

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/services/node/identity"
)

// mislay turns a node off and takes files from its state partition. The result turns it off, and puts them back.
func (n node) mislay(t *testing.T, paths ...string) (putBack func()) {
	t.Helper()
	n.Off(t)
	elsewhere := t.TempDir()
	rename := func(from, to string) {
		if err := os.Rename(from, to); err != nil {
			t.Fatal(err)
		}
	}
	for _, path := range paths {
		rename(n.stored(path), filepath.Join(elsewhere, filepath.Base(path)))
	}
	return func() {
		n.Off(t)
		for _, path := range paths {
			rename(filepath.Join(elsewhere, filepath.Base(path)), n.stored(path))
		}
	}
}

// stateFiles returns the content of each file on the state partition, but for the DHCP leases, which each boot renews.
func (n node) stateFiles(t *testing.T) map[string]string {
	t.Helper()
	files, state := map[string]string{}, os.DirFS(n.stored(layout.State))
	err := fs.WalkDir(state, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(state, path)
		files[path] = string(content)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	delete(files, filepath.Base(layout.Leases))
	return files
}

// reportsAndKeeps starts a node, which must name its damage, say what to do, and change no file.
func (c *cluster) reportsAndKeeps(t *testing.T, name, damage, advice string) {
	t.Helper()
	n := c.nodes[name]
	before := n.stateFiles(t)
	n.On(t)
	c.Await(t, damage, "--node", name, "status")
	c.Await(t, advice, "--node", name, "status")
	if after := n.stateFiles(t); !maps.Equal(before, after) {
		t.Errorf("the state has changed; its files were %s, and are %s",
			slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after)))
	}
}

// fixes starts a node, which must get a file back, and say that it was missing.
func (c *cluster) repairs(t *testing.T, name string, paths ...string) {
	t.Helper()
	c.nodes[name].On(t)
	for _, path := range paths {
		c.Await(t, path+" was missing", "--node", name, "status")
	}
	c.AwaitAllReady(t, len(c.nodes))
	c.HasSecret(t)
}

// leaveBootstrapSeed is an installer image that is still plugged in.
func (c *cluster) leaveBootstrapSeed(t *testing.T, name string) {
	known := must[state.Cluster](t)(state.Home(c.Home).Cluster())
	c.nodes[name].plantBootstrap(t, seed.Seed{Name: name, Secret: cmp.Or(known.Node(name).Secret, known.Secret)})
}

func TestMissingStateIsNoFreshStart(t *testing.T) {
	if !apart(t) {
		return
	}
	c := newCluster(t)
	c.KeepSecret(t)
	c.leaveBootstrapSeed(t, "a")
	a := c.nodes["a"]
	clitest.InTurn(t, []clitest.Step{
		{Name: "Identity", Run: func(t *testing.T) {
			putBack := a.mislay(t, layout.Identity)
			c.reportsAndKeeps(t, "a", "damaged: "+layout.Identity+" is missing", "keelson restore")
			putBack()
		}},
		{Name: "ControllerSecrets", Run: func(t *testing.T) {
			putBack := a.mislay(t, layout.ControllerSecrets)
			c.reportsAndKeeps(t, "a", "damaged: "+layout.ControllerSecrets+" is missing", "keelson restore")
			putBack()
		}},
		{Name: "Settings", Run: func(t *testing.T) {
			a.mislay(t, layout.Settings)
			c.repairs(t, "a", layout.Settings)
			awaitFile(t, a.stored(layout.Settings), virtualIP)
		}},
		{Name: "CopyOfThePKI", Run: func(t *testing.T) {
			before := a.stateFiles(t)[filepath.Base(layout.PKICache)]
			a.mislay(t, layout.PKICache)
			c.repairs(t, "a")
			awaitFile(t, a.stored(layout.PKICache), before)
		}},
		// A recovery gives the first controller a new ID in etcd, and a node leaves etcd if its ID is not the
		// listed one.
		{Name: "MemberListAfterARecovery", Run: func(t *testing.T) {
			c.Run(t, "recover", "quorum", "--yes")
			c.AwaitReady(t)
			a.mislay(t, layout.MemberList)
			c.repairs(t, "a", layout.MemberList)
		}},
		{Name: "MemberListAndEtcd", Run: func(t *testing.T) {
			backup := filepath.Join(t.TempDir(), "backup")
			c.Run(t, "backup", backup)
			a.mislay(t, layout.MemberList, layout.EtcdData)
			c.reportsAndKeeps(t, "a", "damaged: "+layout.MemberList+" is missing", "keelson restore")
			restoreOn(t, c.CLI, a, backup, "--node", "a")
			c.HasSecret(t)
		}},
		{Name: "AWorkersSettingsAndMemberList", Run: func(t *testing.T) {
			c.adopt(t, "w", "--roles", "worker")
			c.nodes["w"].mislay(t, layout.Settings, layout.MemberList)
			c.repairs(t, "w", layout.Settings, layout.MemberList)
		}},
		{Name: "UnreadableSettings", Run: func(t *testing.T) {
			w := c.nodes["w"]
			w.Off(t)
			w.writeState(t, layout.Settings, "{")
			w.On(t)
			c.Await(t, "damaged keelson-settings", "--node", "w", "status")
			c.Shows(t, "nothing has been changed", "--node", "w", "status")
			if got := w.stateFiles(t)[filepath.Base(layout.Settings)]; got != "{" {
				t.Errorf("the node replaced what it could not read with %s", got)
			}
		}},
	})
}

func (n node) writeState(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(n.stored(path), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// Each state is one that a power cut can leave, of this release or of the first.
func TestAnInterruptedBootstrapOrJoinGoesOn(t *testing.T) {
	if !apart(t) {
		return
	}
	const settings = `{"format": "keelson-settings", "version": 1, "content": {"good": {"revision": 0}%s}}`
	c := newCluster(t)
	c.leaveBootstrapSeed(t, "a")
	a := c.nodes["a"]
	clitest.InTurn(t, []clitest.Step{
		{Name: "ABootstrapBeforeItsMemberList", Run: func(t *testing.T) {
			a.mislay(t, layout.MemberList)
			a.On(t)
			c.AwaitReady(t)
		}},
		{Name: "AJoinBeforeItsIdentity", Run: func(t *testing.T) {
			c.seed(t, "w", "worker")
			c.AwaitAllReady(t, 2)
			w := c.nodes["w"]
			id := must[*identity.Identity](t)(identity.Load(w.stored(layout.Identity)))
			w.mislay(t, layout.Identity)
			applicant := atomicfile.Format[*identity.Identity]{Name: "keelson-applicant", Version: 1}
			w.writeState(t, layout.Joining, string(must[[]byte](t)(applicant.Encode(id))))
			w.writeState(t, layout.Settings, fmt.Sprintf(settings, ""))
			w.On(t)
			c.AwaitAllReady(t, 2)
			awaitGone(t, w.stored(layout.Joining))
			w.Off(t)
		}},
		{Name: "ABootstrapBeforeItsIdentity", Run: func(t *testing.T) {
			a.mislay(t, layout.Identity, layout.MemberList, layout.EtcdData, layout.PKICache)
			// On a slow host there is a backup by now.
			a.erase(t, layout.Backups)
			a.writeState(t, layout.Settings, fmt.Sprintf(settings, `, "founding": {}`))
			a.On(t)
			a.AwaitConsole(t, "apiserver is running")
		}},
	})
}
