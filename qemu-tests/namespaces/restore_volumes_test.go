package namespaces

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/volumerestore"
	"github.com/keelson-os/keelson/cli/volumes"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// backedUpClaims is a controller and a worker, and a backup in which each claim's note says "then". The worker has the
// claims "notes", with a bare pod of that name, and "db", with a StatefulSet. The controller has "scrap".
type backedUpClaims struct {
	rig.Cluster
	backup string
}

const notesDatabase = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 1
      volumes: [{name: data, persistentVolumeClaim: {claimName: db}}]
      containers:
        - name: main
          image: ` + rig.BusyboxImage + `
          command: [sleep, "99999"]
          volumeMounts: [{name: data, mountPath: /data}]
`

func TestLongVolumesAreRestored(t *testing.T) {
	t.Parallel()
	c := backedUpClaims{rig.New(t, localcluster.Namespaces), filepath.Join(t.TempDir(), "cluster.backup")}
	c.Run(t, c.Up("--workers", "1")...)
	c.ImportBusybox(t)
	for claim, node := range map[string]string{"notes": rig.Worker, "db": rig.Worker, "scrap": rig.Node} {
		c.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim,
  metadata: {name: %s, labels: {team: shop}, annotations: {volume.kubernetes.io/selected-node: %s}},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 8Mi}}}}`, claim, node))
	}
	c.Apply(t, notesDatabase)
	c.RunPod(t, rig.Pod{Name: "notes", Claim: "notes"})
	c.RunPod(t, rig.Pod{Name: "scrap", Claim: "scrap"})
	c.write(t, "then", "notes", "db-0", "scrap")
	c.Run(t, "backup", c.backup)
	clitest.InTurn(t, []clitest.Step{
		{Name: "InPlaceAndWhatItReplacedIsUndeleted", Run: c.inPlace},
		{Name: "AsANewClaimOnAnotherNode", Run: c.asANewClaim},
		{Name: "ARestoreLeavesWhatHasSurvived", Run: c.aRestoreLeavesWhatHasSurvived},
		{Name: "ARestoreOverwritesWhenItIsToldTo", Run: c.aRestoreOverwrites},
		{Name: "OnAnotherNodeAfterItsOwnHasDied", Run: c.afterItsNodeHasDied},
		{Name: "TheDeadNodeReturnsWithOrphans", Run: c.theDeadNodeReturns},
	})
}

func (c backedUpClaims) write(t *testing.T, note string, pods ...string) {
	t.Helper()
	for _, pod := range pods {
		c.AwaitShell(t, pod, "echo "+note+" >/data/note; sync; cat /data/note", note)
	}
}

// expectNote does not wait for the note, so that a pod which has started on other data fails the test.
func (c backedUpClaims) expectNote(t *testing.T, pod, want string) {
	t.Helper()
	c.AwaitShell(t, pod, "echo up", "up")
	rig.Equal(t, "the note of "+pod, c.Shell(t, pod, "cat /data/note"), want)
}

func (c backedUpClaims) expectNoteInClaim(t *testing.T, claim, want string) {
	t.Helper()
	c.RunPod(t, rig.Pod{Name: claim, Claim: claim})
	c.expectNote(t, claim, want)
}

func (c backedUpClaims) restoreVolumes(t *testing.T, args ...string) []volumerestore.Row {
	t.Helper()
	args = append([]string{"volumes", "restore", "--from", c.backup, "--yes"}, args...)
	return clitest.Rows[volumerestore.Row](t, c.CLI, args...)
}

func (c backedUpClaims) inPlace(t *testing.T) {
	c.write(t, "later", "notes")
	c.Refuses(t, "pass --yes", "volumes", "restore", "default/notes", "--from", c.backup)
	c.Refuses(t, "it has: default/", "volumes", "restore", "default/typo", "--from", c.backup, "--yes")
	c.expectNote(t, "notes", "later")

	row := c.restoreVolumes(t, "default/notes")[0]
	rig.Equal(t, "its node", row.Node, rig.Worker)
	c.expectNote(t, "notes", "then")
	c.AwaitVolume(t, row.Replaced, "default/notes", "orphaned")
	c.Run(t, "volumes", "undelete", row.Replaced, "--as", "default/replaced")
	c.expectNoteInClaim(t, "replaced", "later")
}

func (c backedUpClaims) asANewClaim(t *testing.T) {
	c.write(t, "later", "db-0")
	c.Refuses(t, "--as makes a new one",
		"volumes", "restore", "default/db", "--from", c.backup, "--as", "default/notes", "--yes")
	row := c.restoreVolumes(t, "default/db", "--as", "default/second", "--node", rig.Node)[0]
	rig.Equal(t, "its node", row.Node, rig.Node)
	c.AwaitJSONPath(t, "shop", "{.metadata.labels.team}", "pvc", "second")
	c.expectNoteInClaim(t, "second", "then")
	c.expectNote(t, "db-0", "later")
}

// expectResults checks the table that a restore prints, by claim.
func expectResults(t *testing.T, table string, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for line := range strings.Lines(table) {
		if cells := strings.Fields(line); len(cells) > 4 && strings.HasPrefix(cells[0], "default/") {
			got[strings.TrimPrefix(cells[0], "default/")] = cells[4] + " on " + cells[3]
		}
	}
	rig.Equal(t, "the results", fmt.Sprint(got), fmt.Sprint(want))
}

func (c backedUpClaims) aRestoreLeavesWhatHasSurvived(t *testing.T) {
	c.write(t, "later", "notes", "db-0")
	scrap := c.VolumeOf(t, "scrap")
	c.Kubectl(t, "delete", "pod,pvc", "scrap")
	c.Run(t, "volumes", "purge", scrap, "--yes")

	expectResults(t, c.Run(t, "restore", c.backup, "--yes"), map[string]string{
		"db":    "survived on " + rig.Worker,
		"notes": "survived on " + rig.Worker,
		"scrap": "restored on " + rig.Node,
	})
	c.expectNote(t, "notes", "later")
	c.expectNote(t, "db-0", "later")
	c.expectNote(t, "scrap", "then")
}

func (c backedUpClaims) aRestoreOverwrites(t *testing.T) {
	expectResults(t, c.Run(t, "restore", c.backup, "--overwrite-volumes", "--yes"), map[string]string{
		"db":    "restored on " + rig.Worker,
		"notes": "restored on " + rig.Worker,
		"scrap": "restored on " + rig.Node,
	})
	c.expectNote(t, "notes", "then")
	c.expectNote(t, "db-0", "then")
}

func (c backedUpClaims) afterItsNodeHasDied(t *testing.T) {
	c.write(t, "last", "notes", "db-0")
	c.Run(t, "vm", "cut", rig.Worker)
	type member struct{ Name, State string }
	clitest.AwaitRow(t, c.CLI, func(m member) bool { return m == member{rig.Worker, "disconnected"} }, "nodes", "list")

	rig.Equal(t, "the node of notes", c.restoreVolumes(t, "default/notes")[0].Node, rig.Node)
	c.expectNote(t, "notes", "then")
	c.write(t, "moved", "notes")

	var results []string
	for _, row := range c.restoreVolumes(t, "--all") {
		results = append(results, fmt.Sprint(row.Claim, " ", row.Result))
	}
	rig.Equal(t, "the results", strings.Join(results, ", "),
		"default/db restored, default/notes survived, default/scrap survived")
	c.expectNote(t, "db-0", "then")
	c.expectNote(t, "notes", "moved")
}

func (c backedUpClaims) theDeadNodeReturns(t *testing.T) {
	notes, db := c.VolumeOf(t, "notes"), c.VolumeOf(t, "db")
	c.Run(t, "vm", "start", rig.Worker)
	for _, name := range []string{notes, db} {
		isOrphan := func(r volumes.Row) bool { return r.Name == name && r.Node == rig.Worker && r.State == "orphaned" }
		clitest.AwaitRow(t, c.CLI, isOrphan, "volumes", "list")
	}
	c.Refuses(t, "with --node", "volumes", "undelete", notes, "--as", "default/left")
	c.Run(t, "volumes", "undelete", notes, "--as", "default/left", "--node", rig.Worker)
	c.expectNoteInClaim(t, "left", "last")
	c.Run(t, "volumes", "purge", db, "--node", rig.Worker, "--yes")
	awaitGone(t, c.Inside(t, rig.Worker).Stored("/var/lib/volumes", db))
	c.expectNote(t, "db-0", "then")
	c.expectNote(t, "notes", "moved")
}
