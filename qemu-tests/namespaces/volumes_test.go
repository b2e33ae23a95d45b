package namespaces

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A claimHost is a lone node. Its pod "notes" has a claim of that name, with a note and a file of 5 MiB.
type claimHost struct{ rig.Cluster }

func TestLongVolumesOfPods(t *testing.T) {
	t.Parallel()
	n := claimHost{rig.New(t, localcluster.Namespaces)}
	n.Run(t, n.Up()...)
	n.AllowPrivileges(t)
	n.ImportBusybox(t)
	n.Claim(t, "notes", "8Mi", "")
	n.RunPod(t, rig.Pod{Name: "notes", Claim: "notes"})
	n.Shell(t, "notes", "echo kept >/data/note; head -c 5242880 /dev/urandom >/data/filler; sync")
	clitest.InTurn(t, []clitest.Step{
		{Name: "AClaimThatCannotFitSaysSo", Run: n.aClaimThatCannotFitSaysSo},
		{Name: "ACSIDriverAttachesAlsoInALaterTerm", Run: n.aCSIDriverAttachesAlsoInALaterTerm},
		{Name: "AFileSurvivesItsAddonBeingDropped", Run: n.aFileSurvivesItsAddonBeingDropped},
		{Name: "AFileSurvivesItsClaimBeingDeletedAndUndeleted", Run: n.aFileSurvivesItsClaimBeingDeletedAndUndeleted},
		{Name: "AnOrphanIsListedWithItsClaimAndUndeleted", Run: n.anOrphanIsListedWithItsClaimAndUndeleted},
		{Name: "APurgeFreesTheDirectory", Run: n.aPurgeFreesTheDirectory},
	})
}

func (n claimHost) aClaimThatCannotFitSaysSo(t *testing.T) {
	n.Claim(t, "huge", "1Pi", "")
	n.CreatePod(t, rig.Pod{Name: "huge", Claim: "huge"})
	n.Await(t, "the node has room for", "kubectl", "get", "events", "--field-selector", "reason=ProvisioningFailed")
	n.Kubectl(t, "delete", "pod,pvc", "huge")
}

func (n claimHost) aCSIDriverAttachesAlsoInALaterTerm(t *testing.T) {
	driver := rig.Program(t, "github.com/keelson-os/keelson/qemu-tests/testdata/csi")
	n.Run(t, "images", "import", rig.Archive(t, driver, "imported.test/csi:1"))
	n.ApplyTestdata(t, "csi.yaml")
	n.checkTheCSIDriverServesAPod(t, "early")
	was := n.Services(t)["controller-manager"]
	n.Run(t, "services", "restart", "controller-manager")
	n.AwaitService(t, "controller-manager", func(s clitest.Service) bool {
		return s.Restarts > was.Restarts && s.State == "running" && s.PID == was.PID
	})
	n.checkTheCSIDriverServesAPod(t, "late")
}

func (n claimHost) checkTheCSIDriverServesAPod(t *testing.T, name string) {
	t.Helper()
	n.Apply(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": %[1]q},
		"spec": {"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"],
		"csi": {"driver": "csi.keelson.test", "volumeHandle": %[1]q}}}`, name))
	n.Claim(t, name, "1Mi", `storageClassName: "", volumeName: `+name)
	n.RunPod(t, rig.Pod{Name: name, Claim: name})
	attachment := n.Kubectl(t, "get", "volumeattachment", n.Shell(t, name, "cat /data/attachment"),
		"-o", "jsonpath={.spec.source.persistentVolumeName} {.status.attached}")
	rig.Equal(t, "the attachment", attachment, name+" true")
	n.Kubectl(t, "delete", "pod", name)
	n.AwaitJSONPath(t, "", "{..name}", "volumeattachments")
}

func (n claimHost) aFileSurvivesItsAddonBeingDropped(t *testing.T) {
	const claim = `---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: shop, name: orders},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 8Mi}}}}
`
	const pod = `---
{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: orders}, spec: {terminationGracePeriodSeconds: 1,
  volumes: [{name: data, persistentVolumeClaim: {claimName: orders}}],
  containers: [{name: idle, image: "` + rig.BusyboxImage + `", command: [sleep, "99999"],
    volumeMounts: [{name: data, mountPath: /data}]}]}}
`
	inPod := func(script string) []string {
		return []string{"kubectl", "-n", "shop", "exec", "orders", "--", "sh", "-c", script}
	}
	without := n.Run(t, "config", "get")
	with := strings.Replace(without, "kind: Cluster\n",
		fmt.Sprintf("kind: Cluster\naddons: [{name: shop, manifest: %q}]\n", claim+pod), 1)
	n.With(with).Run(t, "config", "apply", "--yes", "-")
	n.AwaitOutput(t, "paid", inPod("echo paid >/data/note; cat /data/note")...)

	n.With(without).Run(t, "config", "apply", "--yes", "-")
	n.AwaitJSONPath(t, "", "{.items[*].metadata.name}", "pods", "-n", "shop")
	rig.Equal(t, "the namespace", n.Kubectl(t, "get", "namespace", "shop", "-o", "jsonpath={.status.phase}"), "Active")
	n.Apply(t, pod)
	n.AwaitOutput(t, "paid", inPod("cat /data/note")...)
}

func (n claimHost) undeleteAndRead(t *testing.T, volume string) {
	t.Helper()
	n.Run(t, "volumes", "undelete", volume)
	n.AwaitVolume(t, volume, "default/notes", "bound")
	n.RunPod(t, rig.Pod{Name: "notes", Claim: "notes"})
	rig.Equal(t, "the note", n.Shell(t, "notes", "cat /data/note"), "kept")
}

func (n claimHost) aFileSurvivesItsClaimBeingDeletedAndUndeleted(t *testing.T) {
	volume := n.VolumeOf(t, "notes")
	n.Kubectl(t, "delete", "pod,pvc", "notes")
	n.Await(t, "VolumeKept", "kubectl", "get", "events", "--field-selector", "involvedObject.name="+volume)
	n.AwaitVolume(t, volume, "default/notes", "deleted")
	n.undeleteAndRead(t, volume)
}

func (n claimHost) anOrphanIsListedWithItsClaimAndUndeleted(t *testing.T) {
	volume := n.VolumeOf(t, "notes")
	n.Kubectl(t, "delete", "pod,pvc", "notes")
	n.Kubectl(t, "delete", "pv", volume)
	n.AwaitVolume(t, volume, "default/notes", "orphaned")
	n.Shows(t, "holds 5", "volumes", "list")
	n.undeleteAndRead(t, volume)
}

func (n claimHost) aPurgeFreesTheDirectory(t *testing.T) {
	volume := n.VolumeOf(t, "notes")
	type file struct{ Name string }
	hasDirectory := func() bool {
		return slices.Contains(clitest.Rows[file](t, n.CLI, "inspect", "files", "/var/lib/volumes"), file{volume})
	}
	n.Refuses(t, "is bound to the claim default/notes", "volumes", "purge", volume, "--yes")
	n.Kubectl(t, "delete", "pod,pvc", "notes")
	n.Refuses(t, "pass --yes", "volumes", "purge", volume)
	rig.Equal(t, "the directory is there after two refusals", hasDirectory(), true)
	n.Run(t, "volumes", "purge", volume, "--yes")
	rig.Equal(t, "the directory is there after the purge", hasDirectory(), false)
}
