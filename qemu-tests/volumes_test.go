//go:build qemu

package qemutests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// claimed starts a pod with a claim of its name at /data. spec has further fields of the claim's, and onNode of the pod's.
func (n *node) claimed(t *testing.T, name, size, spec, onNode string) {
	t.Helper()
	n.With(fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %[1]s}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: %[2]s}}, %[3]s}
---
apiVersion: v1
kind: Pod
metadata: {name: %[1]s}
spec: {terminationGracePeriodSeconds: 1, volumes: [{name: data, persistentVolumeClaim: {claimName: %[1]s}}],
  containers: [{name: idle, image: "imported.test/busybox:1", command: [sleep, "99999"], volumeMounts: [{name: data, mountPath: /data}]}], %[4]s}
`, name, size, spec, onNode)).Await(t, "pod/"+name, "kubectl", "apply", "--validate=false", "-f", "-")
}

// podOn returns a pod that has the claim of its own name at /data.
func podOn(namespace, name string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %s}, spec: {terminationGracePeriodSeconds: 1,
  volumes: [{name: data, persistentVolumeClaim: {claimName: %[2]s}}],
  containers: [{name: idle, image: "imported.test/busybox:1", command: [sleep, "99999"], volumeMounts: [{name: data, mountPath: /data}]}]}}
`, namespace, name)
}

// readInNewPod starts a pod on an existing claim, and waits until it finds what is wanted in /data/note.
func (n *node) readInNewPod(t *testing.T, namespace, name, want string) {
	t.Helper()
	n.With("---\n"+podOn(namespace, name)).Run(t, "kubectl", "create", "--validate=false", "-f", "-")
	n.Await(t, want, "kubectl", "-n", namespace, "exec", name, "--", "cat", "/data/note")
}

// awaitVolume waits until "volumes list" shows a volume with a claim and in a state.
func (n *node) awaitVolume(t *testing.T, name, claim, state string) {
	t.Helper()
	type row struct{ Name, Claim, State string }
	graphtest.Eventually(t, n.Patience, func() error {
		if rows := clitest.Rows[row](t, n.CLI, "volumes", "list"); !slices.Contains(rows, row{name, claim, state}) {
			return fmt.Errorf("%s is not %s with the claim %s: %+v", name, state, claim, rows)
		}
		return nil
	})
}

func (n *node) volumeOf(t *testing.T, claim string) string {
	t.Helper()
	return n.kubectl(t, "get", "pvc", claim, "-o", "jsonpath={.spec.volumeName}")
}

// aFileSurvivesItsAddonBeingDropped takes the configuration that is in force.
func (n *node) aFileSurvivesItsAddonBeingDropped(t *testing.T, base string) {
	manifest := `---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: shop, name: orders},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 8Mi}}}}
---
` + podOn("shop", "orders")
	with := base + fmt.Sprintf("addons: [{name: shop, manifest: %q}]\n", manifest)
	n.Run(t, "config", "apply", "--yes", rig.File(t, "cluster.yaml", with))
	n.Await(t, "paid", "kubectl", "-n", "shop", "exec", "orders", "--", "sh", "-c", "echo paid >/data/note; sync; cat /data/note")

	n.Run(t, "config", "apply", "--yes", rig.File(t, "cluster.yaml", base))
	n.Await(t, "[]", "kubectl", "-n", "shop", "get", "pods", "-o", "jsonpath=[{.items[*].metadata.name}]")
	n.Shows(t, "Active", "kubectl", "get", "namespace", "shop", "-o", "jsonpath={.status.phase}")
	n.readInNewPod(t, "shop", "orders", "paid")
	n.kubectl(t, "-n", "shop", "delete", "pod", "orders")
}

func (n *node) aFileSurvivesItsClaimBeingDeletedAndUndeleted(t *testing.T) {
	volume := n.volumeOf(t, "notes")
	n.kubectl(t, "delete", "pod,pvc", "notes")
	n.Await(t, "VolumeKept", "kubectl", "get", "events", "--field-selector", "involvedObject.name="+volume)
	n.awaitVolume(t, volume, "default/notes", "deleted")
	n.Run(t, "volumes", "undelete", volume)
	n.awaitVolume(t, volume, "default/notes", "bound")
	n.readInNewPod(t, "default", "notes", "kept")
}

func (n *node) anOrphanIsListedWithItsClaimAndUndeleted(t *testing.T) {
	volume := n.volumeOf(t, "notes")
	n.kubectl(t, "delete", "pod,pvc", "notes")
	n.kubectl(t, "delete", "pv", volume)
	n.awaitVolume(t, volume, "default/notes", "orphaned")
	n.Shows(t, "holds 2", "volumes", "list") // the filler, of 23 to 24 MiB
	n.Run(t, "volumes", "undelete", volume)
	n.readInNewPod(t, "default", "notes", "kept")
	equal(t, "the MiB that fit", n.fill(t, "notes"), "23")
}

// The disk has 2 GiB, and the claim "bulky" 1 GiB of it.
func (n *node) aDeletedVolumeGivesWayToANewClaim(t *testing.T) {
	volume := n.volumeOf(t, "bulky")
	n.shell(t, "bulky", "fallocate -l 900M /data/large")
	n.kubectl(t, "delete", "pod,pvc", "bulky")
	n.Await(t, "VolumeKept", "kubectl", "get", "events", "--field-selector", "involvedObject.name="+volume)
	n.Await(t, `"held":{"`+volume, "kubectl", "get", "nodes", "-o", `jsonpath={..annotations.keelson\.io/volumes}`)
	n.claimed(t, "bulkier", "1500Mi", "storageClassName: local-bulk", "")
	n.awaitPods(t, "bulkier")
	n.Await(t, "default/bulkier needs its space", "kubectl", "get", "events", "--field-selector", "reason=VolumeGaveWay")
	n.kubectl(t, "wait", "--for=delete", "--timeout=10m", "pv/"+volume)
	equal(t, "the folder is there", strings.Contains(n.Run(t, "inspect", "files", "/run/mnt/bulk/volumes"), volume), false)
}

func (n *node) aPurgeFreesTheFolder(t *testing.T) {
	volume := n.volumeOf(t, "notes")
	n.Refuses(t, "is bound to the claim default/notes", "volumes", "purge", volume, "--yes")
	n.kubectl(t, "delete", "pod,pvc", "notes")
	n.Refuses(t, "pass --yes", "volumes", "purge", volume)
	n.Shows(t, volume, "inspect", "files", "/var/lib/volumes")
	n.Run(t, "volumes", "purge", volume, "--yes")
	equal(t, "the folder is there", strings.Contains(n.Run(t, "inspect", "files", "/var/lib/volumes"), volume), false)
}

func (n *node) importBusybox(t *testing.T) {
	t.Helper()
	n.Run(t, "images", "import", rig.Archive(t, rig.Busybox(t), "imported.test/busybox:1"))
}

// fill writes up to 64 MiB, and returns how many whole MiB the file got.
func (n *node) fill(t *testing.T, pod string) string {
	t.Helper()
	return n.shell(t, pod, "head -c 67108864 /dev/zero >/data/filler 2>/dev/null; set -- $(ls -l /data/filler); echo $(($5 / 1048576))")
}

func (n *node) awaitShell(t *testing.T, pod, script, want string) {
	t.Helper()
	n.Await(t, want, "kubectl", "exec", pod, "--", "sh", "-c", script)
}

func (n *node) aClaimIsFilledAndGrown(t *testing.T) {
	n.claimed(t, "notes", "8Mi", "", "")
	n.awaitPods(t, "notes")
	n.shell(t, "notes", "echo kept >/data/note; sync")
	equal(t, "the MiB that fit in 8, beside a note", n.fill(t, "notes"), "7")
	n.kubectl(t, "patch", "pvc", "notes", "-p", `{"spec":{"resources":{"requests":{"storage":"24Mi"}}}}`)
	n.Await(t, "24Mi", "kubectl", "get", "pvc", "notes", "-o", "jsonpath={.status.capacity.storage}")
	equal(t, "the MiB that fit in 24", n.fill(t, "notes"), "23")
}

func (n *node) aCSIDriverServesAPod(t *testing.T, name string) {
	n.With(fmt.Sprintf(`{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": %[1]q}, "spec": {"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"],
		"csi": {"driver": "csi.keelson.test", "volumeHandle": %[1]q}}}`, name)).Run(t, "kubectl", "create", "--validate=false", "-f", "-")
	n.claimed(t, name, "1Mi", `storageClassName: "", volumeName: `+name, "")
	n.awaitPods(t, name)
	attachment := n.shell(t, name, "cat /data/attachment")
	n.Shows(t, name+" true", "kubectl", "get", "volumeattachment", attachment, "-o", "jsonpath={.spec.source.persistentVolumeName} {.status.attached}")
	n.kubectl(t, "delete", "pod", name)
	n.Await(t, "[]", "kubectl", "get", "volumeattachments", "-o", "jsonpath=[{..name}]")
}

func TestVolumesAndFurtherDisks(t *testing.T) {
	r := rig.NewRack(t, 1)
	n, s := &node{Cluster: r.Cluster}, r.Servers[0]
	r.Run(t, "init")
	photos, bulky := r.Disk(t, 3, "somebody's photos"), r.Disk(t, 2, "old")
	before := fingerprint(t, photos)
	seed := rig.Drive(medium(t, r, "seed.iso", "--format", "seed", "--config", rig.File(t, "cluster.yaml", slowCluster)), "ide-cd,bus=ide.1")
	disks := [][]string{rig.Drive(copyOfImage(t), "virtio-blk-pci,bootindex=0"), rig.Drive(photos, "virtio-blk-pci,serial=PHOTOS"),
		rig.Drive(bulky, "virtio-blk-pci,serial=BULK"), rig.Drive(r.Disk(t, 4, ""), "nvme,serial=FAST,logical_block_size=4096,physical_block_size=4096")}
	s.Devices = append(slices.Concat(disks...), seed...)
	s.On(t)
	r.Run(t, "adopt", s.NodeAPI.String())
	n.allowPrivileges(t)
	n.importBusybox(t)
	apply := func(disks string) []string {
		return []string{"config", "apply", "--yes", rig.File(t, "cluster.yaml", slowCluster+"disks: ["+disks+"]\n")}
	}
	const bulk, fast = "{name: bulk, match: {size: 2GiB}, wipe: true}", "{name: fast, match: {serial: FAST}, use: etcd}"
	clitest.InTurn(t, []clitest.Step{
		{Name: "AClaimIsFilledAndGrown", Run: n.aClaimIsFilledAndGrown},
		{Name: "AClaimThatCannotFitSaysSo", Run: func(t *testing.T) {
			n.claimed(t, "huge", "1Ti", "", "")
			n.Await(t, "the node has room for", "kubectl", "get", "events", "--field-selector", "reason=ProvisioningFailed")
			n.kubectl(t, "delete", "pod,pvc", "huge")
		}},
		{Name: "ACSIDriverAttachesAlsoInALaterTerm", Run: func(t *testing.T) {
			n.Run(t, "images", "import", rig.Archive(t, rig.Program(t, "github.com/keelson-os/keelson/qemu-tests/testdata/csi"), "imported.test/csi:1"))
			n.kubectl(t, "apply", "--validate=false", "-f", "testdata/csi.yaml")
			n.aCSIDriverServesAPod(t, "early")
			was := n.Services(t)["controller-manager"]
			n.Run(t, "services", "restart", "controller-manager")
			n.AwaitService(t, "controller-manager", func(s clitest.Service) bool {
				return s.Restarts > was.Restarts && s.State == "running" && s.PID == was.PID
			})
			n.aCSIDriverServesAPod(t, "late")
		}},
		{Name: "ADiskWithDataIsNotTaken", Run: func(t *testing.T) {
			n.Refuses(t, "is not blank, and was not touched", apply("{name: more, match: {serial: PHOTOS}}")...)
		}},
		{Name: "FurtherDisksHoldVolumesAndEtcd", Run: func(t *testing.T) {
			n.Run(t, apply(bulk+", "+fast)...)
			n.Shows(t, "member", "inspect", "files", "/run/mnt/fast/etcd")
			n.Await(t, "local-bulk", "kubectl", "get", "storageclasses")
			n.claimed(t, "bulky", "1Gi", "storageClassName: local-bulk", "")
			n.awaitPods(t, "bulky")
			clitest.Mentions(t, n.shell(t, "bulky", "echo far >/data/note; sync; grep /data /proc/mounts"), "/dev/mapper/keelson-disk-bulk")
		}},
		{Name: "AllIsThereAfterARebootWithTheDisksReordered", Run: func(t *testing.T) {
			n.Run(t, "shutdown")
			s.Says(t, "halted")
			slices.Reverse(disks)
			s.Devices = slices.Concat(disks...)
			s.On(t)
			n.awaitShell(t, "notes", "cat /data/note", "kept")
			n.awaitShell(t, "bulky", "cat /data/note", "far")
			equal(t, "the MiB that fit", n.fill(t, "notes"), "23")
		}},
		{Name: "EtcdMovesBack", Run: func(t *testing.T) {
			n.Run(t, apply(bulk)...)
			n.Shows(t, "member", "inspect", "files", "/state/etcd")
			n.Await(t, "Bound", "kubectl", "get", "pvc", "notes")
		}},
		{Name: "AFileSurvivesItsAddonBeingDropped", Run: func(t *testing.T) {
			n.aFileSurvivesItsAddonBeingDropped(t, slowCluster+"disks: ["+bulk+"]\n")
		}},
		{Name: "AFileSurvivesItsClaimBeingDeletedAndUndeleted", Run: n.aFileSurvivesItsClaimBeingDeletedAndUndeleted},
		{Name: "AnOrphanIsListedWithItsClaimAndUndeleted", Run: n.anOrphanIsListedWithItsClaimAndUndeleted},
		{Name: "ADeletedVolumeGivesWayToANewClaim", Run: n.aDeletedVolumeGivesWayToANewClaim},
		{Name: "APurgeFreesTheFolder", Run: n.aPurgeFreesTheFolder},
		{Name: "AResetDestroysTheKeysOfFurtherDisks", Run: func(t *testing.T) {
			equal(t, "there is a header", find(t, bulky, `"keyslots"`) > 0, true)
			n.Refuses(t, "default/bulkier (pvc-", "reset")
			n.Refuses(t, "A reset destroys the disk bulk, ", "reset")
			n.Run(t, "reset", "--yes")
			s.Says(t, "halted")
			equal(t, "where a header is", find(t, bulky, `"keyslots"`), -1)
		}},
	})
	equal(t, "the disk with data", fingerprint(t, photos), before)
}
