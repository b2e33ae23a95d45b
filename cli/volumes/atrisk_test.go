package volumes

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// volumesOnA takes pairs of a claim and its state.
func volumesOnA(pairs ...string) *localpv.Inventory {
	inventory := &localpv.Inventory{
		Machines: map[string]string{"a": "one"},
		Reports:  map[string]localpv.Report{"a": {}},
	}
	for i := 0; i < len(pairs); i += 2 {
		inventory.Volumes = append(inventory.Volumes, localpv.Volume{
			Name:   "pvc-" + pairs[i],
			State:  localpv.State(pairs[i+1]),
			Place:  localpv.Place{Node: "a", Machine: "one"},
			Record: localpv.Record{Namespace: "shop", Claim: pairs[i], Size: 1 << 30},
			Object: &corev1.PersistentVolume{},
		})
	}
	return inventory
}

// expectLinesWith checks that each line has the words of its place.
func expectLinesWith(t *testing.T, lines []string, words ...string) {
	t.Helper()
	matches := len(lines) == len(words)
	for i := 0; matches && i < len(words); i++ {
		matches = strings.Contains(lines[i], words[i])
	}
	if !matches {
		t.Errorf("the lines should have %q:\n%s", words, strings.Join(lines, "\n"))
	}
}

func TestEveryVolumeOfANodeIsNamed(t *testing.T) {
	inventory := *volumesOnA("db", "bound", "old", "deleted", "lost", "orphaned")
	expectLinesWith(t, claimsOn(inventory, "a", "They go:"),
		"a: They go:", "shop/db (pvc-db, 1Gi on a, bound)", "shop/old", "shop/lost")
	expectLinesWith(t, claimsOn(inventory, "b", "They go:"), "no local volume", "orphaned volumes cannot be known")
}

func TestAResetNamesDirectoriesThatTheClusterDoesNotKnow(t *testing.T) {
	dir := func(name string) *nodev1.File { return &nodev1.File{Name: name, Mode: fs.ModeDir.String()} }
	machine := map[string][]*nodev1.File{
		"/run/mnt":              {dir("bulk"), dir("etcd")},
		"/var/lib/volumes":      {dir("pvc-db"), {Name: "pvc-db.json", Mode: "-rw-------"}, dir("pvc-near")},
		"/run/mnt/bulk/volumes": {dir("pvc-far")},
	}
	list := func(path string) []*nodev1.File { return machine[path] }
	paths := unknownDirectories(volumesOnA("db", "bound").Volumes, list)
	expectLinesWith(t, paths, "/var/lib/volumes/pvc-near", "/run/mnt/bulk/volumes/pvc-far")
}

func TestAResetNamesTheHostPathsThatPodsUse(t *testing.T) {
	machine := map[string][]*nodev1.File{
		"/var/opt":                {{Name: "cni"}},
		"/var/lib/cni-config":     {{Name: "net.d"}},
		"/var/lib/host/usr/local": {{Name: "lib"}},
	}
	list := func(path string) []*nodev1.File { return machine[path] }
	expectLinesWith(t, hostPathsInUse(list))
	machine["/var/opt"] = append(machine["/var/opt"], &nodev1.File{Name: "local-path-provisioner"})
	machine["/var/lib/host/mnt"] = []*nodev1.File{{Name: "data"}}
	expectLinesWith(t, hostPathsInUse(list), "/opt", "/mnt")
}

// restoring returns what is said of a backup that holds the data of some volumes.
func restoring(now, then *localpv.Inventory, newMachine bool, held ...string) []string {
	restores := func(volume string) bool { return slices.Contains(held, volume) }
	named := func(volume string) bool { return volume == "pvc-opted-out" }
	return claimsOfRestore(now, Restore{Claims: then, NewMachine: newMachine, Restores: restores, Named: named})
}

func TestARestoreDoesNotWarnOfClaimsWhoseDataItHolds(t *testing.T) {
	then, now := volumesOnA("same", "bound", "erased", "bound"), volumesOnA("same", "bound")
	expectLinesWith(t, restoring(now, then, true, "pvc-same", "pvc-erased"))
	expectLinesWith(t, restoring(nil, then, true, "pvc-same"), "its disk comes back", "shop/erased")
}

func TestARestoreNamesTheClaimsThatItPartsFromTheirData(t *testing.T) {
	then := volumesOnA("same", "bound", "erased", "bound", "undeleted", "deleted", "orphan", "bound")
	now := volumesOnA("same", "bound", "new", "bound", "undeleted", "bound", "orphan", "orphaned")
	parted := []string{
		"not in the backup",
		"shop/new",
		"deleted in the backup",
		"shop/undeleted",
		"without their data",
		"shop/erased",
	}
	expectLinesWith(t, restoring(now, then, false), parted...)
	expectLinesWith(t, restoring(now, then, true), append(parted, "its disk comes back", "shop/same", "shop/orphan")...)
	expectLinesWith(t, restoring(nil, then, true), "its disk comes back", "shop/same", "shop/erased", "shop/orphan")
	expectLinesWith(t, restoring(now, nil, false),
		"made since the backup", "shop/same", "shop/new", "shop/undeleted")
	expectLinesWith(t, restoring(now, now, false))

	one := volumesOnA("db", "bound")
	expectLinesWith(t, restoring(one, volumesOnA("db", "orphaned"), false), "not in the backup", "shop/db")
	expectLinesWith(t, restoring(one, &localpv.Inventory{}, false), "nor their nodes", "shop/db")
}

func TestADamagedSnapshotIsAnError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "snapshot")
	if err := os.WriteFile(path, []byte(strings.Repeat("noise", 10000)), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	if values, err := readSnapshot(file, "/"); err == nil {
		t.Errorf("it holds %v", values)
	}
}

func TestARowSaysWhatWillBecomeOfAVolume(t *testing.T) {
	all := volumesOnA("db", "bound", "lost", "orphaned", "going", "deleted", "far", "bound").Volumes
	all[1].Used = 3 << 20
	localpv.RequestErasure(all[2].Object)
	all[3].Stranded = true
	for i, want := range []string{"", "holds 3Mi", "being erased", "its machine is not in the cluster"} {
		if row := newRow(all[i], nodes{}); row.Note != want || row.Erasing != (i == 2) {
			t.Errorf("the row is %+v, and its note should be %q", row, want)
		}
	}
}

func TestARowSaysWhyAVolumeIsOutOfReach(t *testing.T) {
	v := volumesOnA("db", "bound").Volumes[0]
	n := nodes{machines: map[string]string{"a": "one"}, disconnected: []string{"a"}}
	expectLinesWith(t, []string{newRow(v, n).Note}, "its node is not connected")
	v.Stranded, n.machines["a"] = true, "two"
	expectLinesWith(t, []string{newRow(v, n).Note}, "the node a is now another machine")
}

func TestARestoreDoesNotNameALackingClaimTwice(t *testing.T) {
	then := volumesOnA("opted-out", "bound", "db", "bound")
	expectLinesWith(t, restoring(nil, then, true), "its disk comes back", "shop/db")
}
