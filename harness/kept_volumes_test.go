package harness_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// volumeHost plays the kubelet and the folders of the worker "w", since a node of the harness has neither.
type volumeHost struct {
	*cluster
	report localpv.Report
}

func (h *volumeHost) tell(t *testing.T) {
	t.Helper()
	text := must[[]byte](t)(localpv.ReportFormat.Encode(h.report))
	h.Run(t, "kubectl", "annotate", "--overwrite", "node", "w", localpv.ReportAnnotation+"="+string(text))
}

// claim makes one in the namespace "shop", as if its pod had been scheduled, and returns its volume.
func (h *volumeHost) claim(t *testing.T, name, size string) string {
	t.Helper()
	h.With(fmt.Sprintf(`{"apiVersion": "v1", "kind": "PersistentVolumeClaim",
		"metadata": {"namespace": "shop", "name": %q, "annotations": {"volume.kubernetes.io/selected-node": "w"}},
		"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": %q}}}}`, name, size)).
		Run(t, "kubectl", "create", "--validate=false", "-f", "-")
	h.Await(t, "Bound", "kubectl", "-n", "shop", "get", "pvc", name)
	return h.Run(t, "kubectl", "-n", "shop", "get", "pvc", name, "-o", "jsonpath={.spec.volumeName}")
}

func (h *volumeHost) awaitState(t *testing.T, volume, claim, state string) {
	t.Helper()
	type row struct{ Name, Node, Claim, State string }
	graphtest.Eventually(t, patience, func() error {
		if rows := clitest.Rows[row](t, h.CLI, "volumes", "list"); !slices.Contains(rows, row{volume, "w", claim, state}) {
			return fmt.Errorf("%s is not %s with the claim %s: %+v", volume, state, claim, rows)
		}
		return nil
	})
}

func (h *volumeHost) awaitKept(t *testing.T, volume string) {
	t.Helper()
	h.Await(t, volume, "kubectl", "get", "pv", "-l", localpv.KeptLabel)
}

// said returns both outputs of a command, whether or not it fails.
func (h *volumeHost) said(t *testing.T, args ...string) string {
	out, _ := h.Command(t.Context(), args...).CombinedOutput()
	t.Logf("keelson %s\n%s", strings.Join(args, " "), out)
	return string(out)
}

func TestDeletedVolumesAreKeptListedAndNamed(t *testing.T) {
	h := &volumeHost{cluster: newCluster(t), report: localpv.Report{Room: map[string]int64{"": 10 << 30}}}
	h.seed(t, "w", "worker")
	h.AwaitAllReady(t, 2)
	h.With(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "w"}, "status": {"nodeInfo": {"machineID": "one"}}}`).
		Run(t, "kubectl", "create", "--validate=false", "-f", "-")
	h.tell(t)
	h.Await(t, "local", "kubectl", "get", "storageclasses")
	h.Run(t, "kubectl", "create", "namespace", "shop")
	first, second := h.claim(t, "db", "4Gi"), ""
	backup := filepath.Join(t.TempDir(), "cluster.backup")
	clitest.InTurn(t, []clitest.Step{
		{Name: "AVolumeOutlivesItsNamespace", Run: func(t *testing.T) {
			h.Run(t, "kubectl", "delete", "namespace", "shop")
			h.awaitKept(t, first)
			h.awaitState(t, first, "shop/db", "deleted")
			clitest.Mentions(t, h.said(t, "volumes", "list"), "kept for another 7d")
			h.Refuses(t, "keelson kubectl create namespace shop", "volumes", "undelete", first)
			h.Run(t, "kubectl", "create", "namespace", "shop")
		}},
		{Name: "ItTakesThePlaceOfANewClaimOfItsName", Run: func(t *testing.T) {
			second = h.claim(t, "db", "4Gi")
			h.Run(t, "backup", backup)
			h.Refuses(t, "keelson kubectl -n shop delete pvc db", "volumes", "undelete", first)
			h.Run(t, "kubectl", "-n", "shop", "delete", "pvc", "db")
			h.Run(t, "volumes", "undelete", first)
			h.Shows(t, "Bound "+first, "kubectl", "-n", "shop", "get", "pvc", "db", "-o", "jsonpath={.status.phase} {.spec.volumeName}")
			h.Await(t, first, "kubectl", "get", "pv", "-l", localpv.MachineLabel)
			h.awaitKept(t, second)
		}},
		{Name: "AKeptVolumeGivesWayWithAnEvent", Run: func(t *testing.T) {
			h.report.Held = map[string]int64{second: 2 << 30}
			h.tell(t)
			h.claim(t, "big", "5Gi")
			h.Await(t, "shop/big needs its space", "kubectl", "get", "events", "--field-selector", "reason=VolumeGaveWay")
			h.Refuses(t, "is being erased", "volumes", "undelete", second, "--as", "shop/other")
			h.report.Sizes = map[string]int64{second: localpv.Erased}
			h.tell(t)
			h.Run(t, "kubectl", "wait", "--for=delete", "--timeout=3m", "pv/"+second)
		}},
		{Name: "OrphansAreUndeletedAndPurged", Run: func(t *testing.T) {
			record := localpv.Record{Namespace: "shop", Claim: "lost", Size: 1 << 20}
			h.report.Orphans = []localpv.Orphan{{Name: "pvc-lost", Record: record}, {Name: "pvc-nameless", Used: 1 << 20}}
			h.tell(t)
			h.awaitState(t, "pvc-lost", "shop/lost", "orphaned")
			h.Run(t, "volumes", "undelete", "pvc-lost")
			h.awaitState(t, "pvc-lost", "shop/lost", "bound")
			h.Refuses(t, "delete that first", "volumes", "purge", "pvc-lost", "--yes")
			h.Refuses(t, "name one with --as", "volumes", "undelete", "pvc-nameless")
			clitest.Mentions(t, h.said(t, "volumes", "purge", "pvc-nameless"), "holds 1Mi", "pass --yes")
			h.awaitState(t, "pvc-nameless", "", "orphaned")

			purge := h.Command(t.Context(), "volumes", "purge", "pvc-nameless", "--yes")
			if err := purge.Start(); err != nil {
				t.Fatal(err)
			}
			h.Await(t, localpv.EraseAnnotation, "kubectl", "get", "pv", "pvc-nameless", "-o", "json")
			h.report.Orphans, h.report.Sizes = nil, map[string]int64{"pvc-nameless": localpv.Erased}
			h.tell(t)
			if err := purge.Wait(); err != nil {
				t.Fatal(err)
			}
			h.Refuses(t, "there is no volume", "volumes", "purge", "pvc-nameless", "--yes")
		}},
		{Name: "ARestoreNamesClaimsBeforeItAsks", Run: func(t *testing.T) {
			said := h.said(t, "restore", backup)
			clitest.Mentions(t, said, "pass --yes", "shop/big", "undelete\":\n  shop/db ("+first, "cluster:\n  shop/db ("+second)
		}},
		{Name: "AfterARotationItNamesTheWorkersClaims", Run: func(t *testing.T) {
			const warning = "The roots have been rotated since the backup"
			if said := h.said(t, "restore", backup); strings.Contains(said, warning) {
				t.Error("it tells of a rotation before there was one")
			}
			h.Run(t, "certs", "rotate", "service-account", "--yes")
			h.Await(t, first, "volumes", "list")
			clitest.Mentions(t, h.said(t, "restore", backup), warning)
		}},
		{Name: "ARemovalNamesClaimsAlsoWithYes", Run: func(t *testing.T) {
			clitest.Mentions(t, h.said(t, "nodes", "remove", "w"), "shop/db ("+first, "shop/big", "pass --yes")
			clitest.Mentions(t, h.said(t, "nodes", "remove", "w", "--yes", "--force"), "shop/db ("+first, "w: removed")
			h.Await(t, "its machine is not in the cluster", "volumes", "list")
		}},
		{Name: "WithNoApiserverARestoreSaysWhatItCannotKnow", Run: func(t *testing.T) {
			h.nodes["a"].Cut()
			said := h.said(t, "restore", backup, h.nodes["a"].api)
			clitest.Mentions(t, said, "cannot be known", "shop/db ("+second, "pass --yes")
		}},
	})
}
