package namespaces

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// keptVolumes is a cluster whose worker "w" holds the volumes.
type keptVolumes struct{ *cluster }

// directory returns where the host finds a volume's.
func (h *keptVolumes) directory(volume string) string {
	return h.nodes["w"].stored(layout.Volumes, volume)
}

// fill puts so many MiB into a volume's directory, once there is one.
func (h *keptVolumes) fill(t *testing.T, volume string, mebibytes int) {
	t.Helper()
	graphtest.Eventually(t, patience, func() error {
		return os.WriteFile(filepath.Join(h.directory(volume), "data"), bytes.Repeat([]byte("x"), mebibytes<<20), 0o644)
	})
	h.nodes["w"].Inside().Own(t)
}

// awaitReport waits until what the worker says of its disk is as wanted.
func (h *keptVolumes) awaitReport(t *testing.T, wanted func(localpv.Report) bool) (report localpv.Report) {
	t.Helper()
	graphtest.Eventually(t, patience, func() error {
		var worker corev1.Node
		if err := json.Unmarshal([]byte(h.Kubectl(t, "get", "node", "w", "-o", "json")), &worker); err != nil {
			return err
		}
		if report = localpv.ReportOf(&worker); !wanted(report) {
			return fmt.Errorf("the worker reports %+v", report)
		}
		return nil
	})
	return report
}

// claim makes one in the namespace "shop", as if its pod had been scheduled, and returns its volume.
func (h *keptVolumes) claim(t *testing.T, name, size string) string {
	t.Helper()
	h.With(fmt.Sprintf(`{"apiVersion": "v1", "kind": "PersistentVolumeClaim",
		"metadata": {"namespace": "shop", "name": %q, "annotations": {"volume.kubernetes.io/selected-node": "w"}},
		"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": %q}}}}`, name, size)).
		Run(t, "kubectl", "create", "--validate=false", "-f", "-")
	h.AwaitJSONPath(t, "Bound", "{.status.phase}", "-n", "shop", "pvc", name)
	return h.Run(t, "kubectl", "-n", "shop", "get", "pvc", name, "-o", "jsonpath={.spec.volumeName}")
}

func (h *keptVolumes) awaitState(t *testing.T, volume, claim, state string) {
	t.Helper()
	type row struct{ Name, Node, Claim, State string }
	clitest.AwaitRow(t, h.CLI, func(r row) bool { return r == row{volume, "w", claim, state} }, "volumes", "list")
}

// awaitLabelled waits until a volume is the only one that has a label.
func (h *keptVolumes) awaitLabelled(t *testing.T, volume, label string) {
	t.Helper()
	h.AwaitJSONPath(t, volume, "{.items[*].metadata.name}", "pv", "-l", label)
}

// said returns both outputs of a command, whether or not it fails.
func (h *keptVolumes) said(t *testing.T, args ...string) string {
	out, _ := h.Command(t.Context(), args...).CombinedOutput()
	t.Logf("keelson %s\n%s", strings.Join(args, " "), out)
	return string(out)
}

func TestDeletedVolumesAreKeptListedAndNamed(t *testing.T) {
	if !apart(t) {
		return
	}
	h := &keptVolumes{newCluster(t)}
	h.seed(t, "w", "worker")
	h.AwaitAllReady(t, 2)
	worker := h.nodes["w"]
	awaitSuccess(t, h.CLI, "kubectl", "get", "storageclass", "local")
	h.Run(t, "kubectl", "create", "namespace", "shop")
	first, second := h.claim(t, "db", "4Gi"), ""
	h.fill(t, first, 1)
	backup := filepath.Join(t.TempDir(), "cluster.backup")
	clitest.InTurn(t, []clitest.Step{
		{Name: "AVolumeOutlivesItsNamespace", Run: func(t *testing.T) {
			h.Run(t, "kubectl", "delete", "namespace", "shop")
			h.awaitLabelled(t, first, localpv.KeptLabel)
			h.awaitState(t, first, "shop/db", "deleted")
			clitest.Mentions(t, h.said(t, "volumes", "list"), "kept for another 7d")
			h.Refuses(t, "keelson kubectl create namespace shop", "volumes", "undelete", first)
			h.Run(t, "kubectl", "create", "namespace", "shop")
		}},
		{Name: "ItTakesThePlaceOfANewClaimOfItsName", Run: func(t *testing.T) {
			second = h.claim(t, "db", "4Gi")
			h.fill(t, second, 2)
			h.Run(t, "backup", backup, "--no-volumes")
			h.Refuses(t, "keelson kubectl -n shop delete pvc db", "volumes", "undelete", first)
			h.Run(t, "kubectl", "-n", "shop", "delete", "pvc", "db")
			h.Run(t, "volumes", "undelete", first)
			h.Shows(t, "Bound "+first, "kubectl", "-n", "shop", "get", "pvc", "db",
				"-o", "jsonpath={.status.phase} {.spec.volumeName}")
			h.awaitLabelled(t, first, localpv.MachineLabel)
			must[os.FileInfo](t)(os.Stat(filepath.Join(h.directory(first), "data")))
			h.awaitLabelled(t, second, localpv.KeptLabel)
		}},
		{Name: "AKeptVolumeGivesWayWithAnEvent", Run: func(t *testing.T) {
			report := h.awaitReport(t, func(r localpv.Report) bool { return r.Held[second] >= 2<<20 })
			worker.Off(t) // so that the volume is seen while it is still to be erased
			h.claim(t, "big", fmt.Sprint(report.Room[""]-4<<30-1<<20))
			h.Await(t, "shop/big needs its space", "kubectl", "get", "events", "--field-selector=reason=VolumeGaveWay")
			h.Refuses(t, "is being erased", "volumes", "undelete", second, "--as", "shop/other")
			worker.On(t)
			h.Run(t, "kubectl", "wait", "--for=delete", "--timeout=3m", "pv/"+second)
			awaitGone(t, h.directory(second))
		}},
		{Name: "OrphansAreUndeletedAndPurged", Run: func(t *testing.T) {
			worker.Off(t)
			record := localpv.Record{Namespace: "shop", Claim: "lost", Size: 1 << 20}
			if err := localpv.RecordFormat.Save(h.directory("pvc-lost")+".json", record); err != nil {
				t.Fatal(err)
			}
			for _, orphan := range []string{"pvc-lost", "pvc-nameless"} {
				if err := os.Mkdir(h.directory(orphan), 0o755); err != nil {
					t.Fatal(err)
				}
				h.fill(t, orphan, 1)
			}
			worker.On(t)
			h.awaitState(t, "pvc-lost", "shop/lost", "orphaned")
			h.Run(t, "volumes", "undelete", "pvc-lost")
			h.awaitState(t, "pvc-lost", "shop/lost", "bound")
			h.Refuses(t, "delete that first", "volumes", "purge", "pvc-lost", "--yes")
			h.Refuses(t, "name one with --as", "volumes", "undelete", "pvc-nameless")
			clitest.Mentions(t, h.said(t, "volumes", "purge", "pvc-nameless"), "holds 1Mi", "pass --yes")
			h.awaitState(t, "pvc-nameless", "", "orphaned")

			h.AwaitAllReady(t, 2)
			clitest.Mentions(t, h.said(t, "volumes", "purge", "pvc-nameless", "--yes"), "pvc-nameless: purged")
			if _, err := os.Stat(h.directory("pvc-nameless")); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("the purged directory is still there: %v", err)
			}
			h.Refuses(t, "there is no volume", "volumes", "purge", "pvc-nameless", "--yes")
		}},
		{Name: "ARestoreNamesClaimsBeforeItAsks", Run: func(t *testing.T) {
			said := h.said(t, "restore", backup)
			clitest.Mentions(t, said, "pass --yes", "shop/big",
				"undelete\":\n  shop/db ("+first, "cluster:\n  shop/db ("+second)
		}},
		{Name: "AfterARotationItNamesTheWorkersClaims", Run: func(t *testing.T) {
			const warning = "The CAs have been rotated since the backup"
			if said := h.said(t, "restore", backup); strings.Contains(said, warning) {
				t.Error("it tells of a rotation before there was one")
			}
			h.Run(t, "certs", "rotate", "cluster-key", "--yes") // this root needs no wait for pods
			h.awaitState(t, first, "shop/db", "bound")
			clitest.Mentions(t, h.said(t, "restore", backup), warning)
		}},
		{Name: "ARemovalNamesClaimsAlsoWithYes", Run: func(t *testing.T) {
			clitest.Mentions(t, h.said(t, "nodes", "remove", "w"), "shop/db ("+first, "shop/big", "pass --yes")
			clitest.Mentions(t, h.said(t, "nodes", "remove", "w", "--yes", "--force"), "shop/db ("+first, "w: removed")
			clitest.AwaitRow(t, h.CLI, func(r struct{ Name, Note string }) bool {
				return r.Name == first && r.Note == "its machine is not in the cluster"
			}, "volumes", "list")
		}},
		{Name: "WithNoApiserverARestoreSaysWhatItCannotKnow", Run: func(t *testing.T) {
			h.nodes["a"].Off(t)
			said := h.said(t, "restore", backup, h.nodes["a"].api)
			clitest.Mentions(t, said, "cannot be known", "shop/db ("+second, "pass --yes")
		}},
	})
}
