package namespaces

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/backupfile"
)

func database(n node) string { return n.stored(layout.EtcdData, "member/snap/db") }

// erase removes a path from the node's disk, if it is there.
func (n node) erase(t *testing.T, path string) {
	t.Helper()
	if err := os.RemoveAll(n.stored(path)); err != nil {
		t.Fatal(err)
	}
}

// scribble overwrites all of a database but its two first pages, and returns it.
func scribble(t *testing.T, n node) []byte {
	content := must[[]byte](t)(os.ReadFile(database(n)))
	rand.Read(content[8192:])
	if err := os.WriteFile(database(n), content, 0o600); err != nil {
		t.Fatal(err)
	}
	return content
}

// snapshotDisk returns a function that puts the state of a node back as it is now. It must be off for both.
func snapshotDisk(t *testing.T, n node) (rollBack func(*testing.T)) {
	state, saved := n.stored(layout.State), filepath.Join(t.TempDir(), "state")
	if err := os.CopyFS(saved, os.DirFS(state)); err != nil {
		t.Fatal(err)
	}
	return func(t *testing.T) {
		n.erase(t, layout.State)
		if err := os.Rename(saved, state); err != nil {
			t.Fatal(err)
		}
	}
}

// rebuilds damages a controller while it is off, and waits until it has new data. It returns why backups were kept.
func (c *cluster) rebuilds(t *testing.T, name string, damage func(node)) string {
	n := c.nodes[name]
	n.Off(t)
	before := etcdIDOf(t, n)
	n.erase(t, backupfile.KeptIn(layout.Backups))
	damage(n)
	n.On(t)
	return c.awaitRebuilt(t, name, before)
}

func etcdIDOf(t *testing.T, n node) string {
	return must[identity.ControllerSecrets](t)(
		identity.ControllerSecretsFormat.Load(n.stored(layout.ControllerSecrets)),
	).ID
}

// awaitRebuilt waits until a controller works as a new member of etcd. It returns why backups were kept.
func (c *cluster) awaitRebuilt(t *testing.T, name, before string) string {
	graphtest.Eventually(t, patience, func() error {
		controllerSecrets, err := identity.ControllerSecretsFormat.Load(c.nodes[name].stored(layout.ControllerSecrets))
		if err == nil && controllerSecrets.ID == before {
			return errors.New("it is still the same member of etcd")
		}
		return err
	})
	c.awaitWhole(t)
	c.HasSecret(t, "--node", name)
	return strings.Join(slices.Sorted(maps.Keys(c.keptOn(t, name))), " ")
}

func expectKept(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("the kept backups are %q, and should be %q", got, want)
	}
}

func (c *cluster) awaitWhole(t *testing.T) {
	t.Helper()
	c.AwaitThreeVoters(t, 4)
	c.expectVoters(t, "a b c")
}

func TestLongEtcdLooksAfterItself(t *testing.T) {
	if !apart(t) {
		return
	}
	c := newCluster(t)
	c.KeepSecret(t)
	c.nodes["a"].Off(t)
	backToAlone := snapshotDisk(t, c.nodes["a"])
	c.nodes["a"].On(t)
	c.AwaitReady(t)
	c.grow(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "ADiskFromBeforeTheOthersJoinedGivesWay", Run: func(t *testing.T) {
			c.Run(t, "kubectl", "create", "configmap", "since")
			a := c.nodes["a"]
			a.Off(t)
			backToAlone(t)
			before := etcdIDOf(t, a)
			c.partition(t, a)
			a.On(t)
			awaitConfigMap(t, c.CLI, "a", "astray")
			c.partition(t)
			expectKept(t, c.awaitRebuilt(t, "a", before), "damaged")
			c.Run(t, "--node", "a", "kubectl", "get", "configmap", "since")
			c.Refuses(t, "not found", "--node", "a", "kubectl", "get", "configmap", "astray")
		}},
		{Name: "ADiskThatIsRolledBackGivesWay", Run: c.aDiskThatIsRolledBackGivesWay},
		{Name: "ADamagedDatabaseIsRebuilt", Run: func(t *testing.T) {
			expectKept(t, c.rebuilds(t, "b", func(n node) { scribble(t, n) }), "damaged-raw")
		}},
		{Name: "ADamagedLogIsRebuilt", Run: func(t *testing.T) {
			kept := c.rebuilds(t, "c", func(n node) {
				log := must[[]string](t)(filepath.Glob(n.stored(layout.EtcdData, "member/wal/*.wal")))[0]
				replace(t, log, "/registry/", "/rotten!!/")
			})
			expectKept(t, kept, "damaged damaged-raw")
		}},
		{Name: "LostDataIsRebuilt", Run: func(t *testing.T) {
			c.rebuilds(t, "a", func(n node) { n.erase(t, layout.EtcdData) })
		}},
		{Name: "AChangedValueIsFound", Run: c.aChangedValueIsFound},
		{Name: "AFullEtcdClears", Run: c.aFullEtcdClears},
		{Name: "ALivingClusterGoesBackInTime", Run: func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "cluster.backup")
			c.Run(t, "backup", file)
			c.Run(t, "kubectl", "delete", "secret", "kept")
			c.Refuses(t, "still runs", "restore", file, "--node", "b", "--yes")
			restoreOn(t, c.CLI, c.nodes["b"], file, "--node", "b", "--force")
			c.awaitWhole(t)
			for _, name := range []string{"a", "b", "c"} {
				c.Run(t, "--node", name, "kubectl", "get", "secret", "kept")
			}
			for name, why := range map[string]string{"a": "unseated", "b": "restore", "c": "unseated"} {
				if kept := c.keptOn(t, name); kept[why] == "" {
					t.Errorf("%s has kept only %v", name, kept)
				}
			}
		}},
	})
}

func replace(t *testing.T, path, old, with string) {
	content := must[[]byte](t)(os.ReadFile(path))
	if !bytes.Contains(content, []byte(old)) {
		t.Fatalf("%s holds no %s", path, old)
	}
	if err := os.WriteFile(path, bytes.ReplaceAll(content, []byte(old), []byte(with)), 0o600); err != nil {
		t.Fatal(err)
	}
}

// It is a follower, so that the leader remembers how far it had come, and it is rebuilt.
// After an election it would catch up instead.
func (c *cluster) aDiskThatIsRolledBackGivesWay(t *testing.T) {
	name := map[bool]string{true: "c", false: "b"}[c.AwaitLeader(t) == "b"]
	c.nodes[name].Off(t)
	rollBack := snapshotDisk(t, c.nodes[name])
	c.nodes[name].On(t)
	c.awaitWhole(t)
	c.Run(t, "--node", name, "kubectl", "create", "configmap", "forgotten")
	c.nodes[name].Off(t)
	rollBack(t)
	c.nodes[name].On(t)
	c.awaitWhole(t)
	c.Run(t, "--node", name, "kubectl", "get", "configmap", "forgotten")
}

func (c *cluster) aChangedValueIsFound(t *testing.T) {
	c.Run(t, "kubectl", "create", "configmap", "ballot", "--from-literal=vote=all-in-favour")
	awaitFile(t, database(c.nodes["b"]), "all-in-favour")
	c.configure(t, "  extraArgs: {apiserver: {etcd-compaction-interval: 5s}}\n")
	c.rebuilds(t, "b", func(n node) { replace(t, database(n), "all-in-favour", "all-against!!") })
	c.Shows(t, "all-in-favour", "--node", "b", "kubectl", "get", "configmap", "ballot", "-o", "yaml")
}

func (c *cluster) aFullEtcdClears(t *testing.T) {
	c.configure(t, "consensus: {quotaMiB: 32}\n")
	c.awaitWhole(t)
	api, count := ledger.NewClient(c.Credential(t), time.Minute, c.dialer(virtualIP)), 0
	add := func() error {
		count++
		return api.AddBallast(t.Context(), count, 500_000)
	}
	for count < 54 {
		if err := add(); err != nil {
			t.Fatal(err)
		}
	}
	isNearQuota := func(s clitest.Status) bool { return s.HasReason(reason.EtcdNearQuota) }
	clitest.AwaitRow(t, c.CLI, isNearQuota, "status")
	c.configure(t, "consensus: {quotaMiB: 48}\n")
	if all := clitest.Rows[clitest.Status](t, c.CLI, "status"); slices.ContainsFunc(all, isNearQuota) {
		t.Errorf("a larger quota leaves the warning: %+v", all)
	}
	graphtest.Eventually(t, patience, func() error {
		if err := add(); err == nil || !strings.Contains(err.Error(), "database space exceeded") {
			return fmt.Errorf("after %d objects: %w", count, err)
		}
		return nil
	})
	clitest.AwaitRow(t, c.CLI, func(s clitest.Status) bool { return s.HasProblem("etcd is full") }, "status")
	c.Run(t, "backup", filepath.Join(t.TempDir(), "cluster.backup"))
	// A controller that starts meanwhile must still get as far as taking deletions.
	c.nodes["c"].On(t)
	awaitSuccess(t, c.CLI, "--node", "c", "kubectl", "delete", "configmaps", "--selector=ballast", "--wait=false")
	c.awaitWhole(t)
	graphtest.Eventually(t, patience, add)

	var turns [][2]time.Time
	for _, name := range []string{"a", "b", "c"} {
		c.Await(t, "defragmented", "--node", name, "logs", "etcd-upkeep")
		var began time.Time
		for line := range strings.Lines(c.Run(t, "--node", name, "logs", "etcd-upkeep")) {
			at := must[time.Time](t)(time.Parse(time.RFC3339, strings.Fields(line)[0]))
			if strings.Contains(line, "defragmenting") {
				began = at
			} else if strings.Contains(line, "defragmented") {
				turns = append(turns, [2]time.Time{began, at})
			}
		}
	}
	slices.SortFunc(turns, func(a, b [2]time.Time) int { return a[0].Compare(b[0]) })
	for i := 1; i < len(turns); i++ {
		if turns[i][0].Before(turns[i-1][1]) {
			t.Errorf("two members were defragmented at once: %v", turns)
		}
	}
}
