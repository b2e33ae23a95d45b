//go:build qemu

package qemutests

import (
	"slices"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// fill writes up to 64 MiB to a pod's /data, and returns how many whole MiB the file got.
func (n *node) fill(t *testing.T, pod string) string {
	t.Helper()
	return n.Shell(t, pod,
		"head -c 67108864 /dev/zero >/data/filler 2>/dev/null; set -- $(ls -l /data/filler); echo $(($5 / 1048576))")
}

// fillAndGrowNotes takes a pod that has the claim "notes", of 8 MiB. It leaves a note there.
func (n *node) fillAndGrowNotes(t *testing.T, pod string) {
	t.Helper()
	n.Shell(t, pod, "echo kept >/data/note; sync")
	rig.Equal(t, "the MiB that fit in 8, beside a note", n.fill(t, pod), "7")
	n.GrowClaim(t, "notes", "24Mi")
	rig.Equal(t, "the MiB that fit in 24", n.fill(t, pod), "23")
}

// aPodCannotLeaveItsQuota takes a pod that has /escape, and a claim of 24 MiB that is full.
func (n *node) aPodCannotLeaveItsQuota(t *testing.T, pod string) {
	t.Helper()
	tried := n.Shell(t, pod, "rm /data/filler; /escape /data/out")
	const fill = "head -c 67108864 /dev/zero >/data/out/filler 2>/dev/null; mv /data/out/filler /data; " +
		"set -- $(ls -l /data/filler); echo $(($5 / 1048576))"
	if got := n.Shell(t, pod, fill); got != "23" || tried != rig.NoEscape {
		t.Errorf("%s MiB fit in 24, after:\n%s", got, tried)
	}
}

// runWithClaim starts a pod with a new claim of its own name.
func (n *node) runWithClaim(t *testing.T, name, size, spec string) {
	t.Helper()
	n.Claim(t, name, size, spec)
	n.RunPod(t, rig.Pod{Name: name, Claim: name})
}

// A diskServer is a lone node with further disks.
type diskServer struct {
	*node
	server *rig.Server
	// drives has QEMU's arguments for each disk.
	drives [][]string
	// bulk is the file of the disk that holds volumes.
	bulk string
}

const (
	bulkDisk = "{name: bulk, match: {size: 2GiB}, wipe: true}"
	fastDisk = "{name: fast, match: {serial: FAST}, use: etcd}"
)

func TestVolumesAndFurtherDisks(t *testing.T) {
	r := rig.NewRack(t, 1)
	r.Run(t, "init")
	photos := r.Disk(t, 3, "somebody's photos")
	before := fingerprint(t, photos)
	d := &diskServer{node: &node{Cluster: r.Cluster}, server: r.Servers[0], bulk: r.Disk(t, 2, "old")}
	d.drives = [][]string{
		rig.Drive(copyOfImage(t), "virtio-blk-pci,bootindex=0"),
		rig.Drive(photos, "virtio-blk-pci,serial=PHOTOS"),
		rig.Drive(d.bulk, "virtio-blk-pci,serial=BULK"),
		rig.Drive(r.Disk(t, 4, ""), "nvme,serial=FAST,logical_block_size=4096,physical_block_size=4096"),
	}
	seed := installerImage(t, r, "seed.iso", "--format", "seed", "--config", rig.File(t, "cluster.yaml", slowCluster))
	d.server.Devices = append(slices.Concat(d.drives...), rig.Drive(seed, "ide-cd,bus=ide.1")...)
	d.server.On(t)
	d.Run(t, "adopt", d.server.NodeAPI.String())
	d.ImportBusybox(t)
	d.runWithClaim(t, "notes", "8Mi", "")
	clitest.InTurn(t, []clitest.Step{
		{Name: "AClaimIsFilledAndGrown", Run: func(t *testing.T) { d.fillAndGrowNotes(t, "notes") }},
		{Name: "ADiskWithDataIsNotTaken", Run: d.aDiskWithDataIsNotTaken},
		{Name: "FurtherDisksHoldVolumesAndEtcd", Run: d.furtherDisksHoldVolumesAndEtcd},
		{Name: "AllIsThereAfterARebootWithTheDisksReordered", Run: d.allIsThereWithTheDisksReordered},
		{Name: "EtcdMovesBack", Run: d.etcdMovesBack},
		{Name: "AnOrphanKeepsItsQuota", Run: d.anOrphanKeepsItsQuota},
		{Name: "ADeletedVolumeGivesWayToANewClaim", Run: d.aDeletedVolumeGivesWayToANewClaim},
		{Name: "AResetDestroysTheKeysOfFurtherDisks", Run: d.aResetDestroysTheKeysOfFurtherDisks},
	})
	rig.Equal(t, "the disk with data", fingerprint(t, photos), before)
}

// configure returns the command that makes these the node's further disks.
func (*diskServer) configure(t *testing.T, disks string) []string {
	return []string{"config", "apply", "--yes", rig.File(t, "cluster.yaml", slowCluster+"disks: ["+disks+"]\n")}
}

func (d *diskServer) hasFile(t *testing.T, directory, name string) bool {
	t.Helper()
	type file struct{ Name string }
	return slices.Contains(clitest.Rows[file](t, d.CLI, "inspect", "files", directory), file{name})
}

func (d *diskServer) aDiskWithDataIsNotTaken(t *testing.T) {
	d.Refuses(t, "is not blank, and was not touched", d.configure(t, "{name: more, match: {serial: PHOTOS}}")...)
}

func (d *diskServer) furtherDisksHoldVolumesAndEtcd(t *testing.T) {
	d.Run(t, d.configure(t, bulkDisk+", "+fastDisk)...)
	rig.Equal(t, "etcd's data is on its disk", d.hasFile(t, "/run/mnt/fast/etcd", "member"), true)
	d.AwaitJSONPath(t, "local-bulk", "{.metadata.name}", "storageclass", "local-bulk")
	d.runWithClaim(t, "bulky", "1Gi", "storageClassName: local-bulk")
	mount := d.Shell(t, "bulky", "echo far >/data/note; sync; grep /data /proc/mounts")
	clitest.Mentions(t, mount, "/dev/mapper/keelson-disk-bulk")
}

func (d *diskServer) allIsThereWithTheDisksReordered(t *testing.T) {
	d.Run(t, "shutdown")
	d.server.Says(t, "halted")
	slices.Reverse(d.drives)
	d.server.Devices = slices.Concat(d.drives...)
	d.server.On(t)
	d.AwaitShell(t, "notes", "cat /data/note", "kept")
	d.AwaitShell(t, "bulky", "cat /data/note", "far")
	rig.Equal(t, "the MiB that fit", d.fill(t, "notes"), "23")
}

func (d *diskServer) etcdMovesBack(t *testing.T) {
	d.Run(t, d.configure(t, bulkDisk)...)
	rig.Equal(t, "etcd's data is on the state partition", d.hasFile(t, "/state/etcd", "member"), true)
	d.AwaitJSONPath(t, "Bound", "{.status.phase}", "pvc", "notes")
}

func (d *diskServer) anOrphanKeepsItsQuota(t *testing.T) {
	volume := d.VolumeOf(t, "notes")
	d.Kubectl(t, "delete", "pod,pvc", "notes")
	d.Kubectl(t, "delete", "pv", volume)
	d.AwaitVolume(t, volume, "default/notes", "orphaned")
	d.Shows(t, "holds 2", "volumes", "list") // the filler, of 23 to 24 MiB, as the quota has counted it
	d.Run(t, "volumes", "undelete", volume)
	d.RunPod(t, rig.Pod{Name: "notes", Claim: "notes"})
	rig.Equal(t, "the MiB that fit", d.fill(t, "notes"), "23")
}

// The disk has 2 GiB, and the claim "bulky" 1 GiB of it.
func (d *diskServer) aDeletedVolumeGivesWayToANewClaim(t *testing.T) {
	volume := d.VolumeOf(t, "bulky")
	d.Shell(t, "bulky", "fallocate -l 900M /data/large")
	d.Kubectl(t, "delete", "pod,pvc", "bulky")
	d.Await(t, "VolumeKept", "kubectl", "get", "events", "--field-selector", "involvedObject.name="+volume)
	d.Await(t, `"held":{"`+volume, "kubectl", "get", "nodes", "-o", `jsonpath={..annotations.keelson\.io/volumes}`)
	d.runWithClaim(t, "bulkier", "1500Mi", "storageClassName: local-bulk")
	d.Await(t, "default/bulkier needs its space", "kubectl", "get", "events", "--field-selector",
		"reason=VolumeGaveWay")
	d.Kubectl(t, "wait", "--for=delete", "--timeout=10m", "pv/"+volume)
	rig.Equal(t, "the directory is there", d.hasFile(t, "/run/mnt/bulk/volumes", volume), false)
}

func (d *diskServer) aResetDestroysTheKeysOfFurtherDisks(t *testing.T) {
	rig.Equal(t, "there is a header", find(t, d.bulk, `"keyslots"`) > 0, true)
	d.Refuses(t, "default/bulkier (pvc-", "reset")
	d.Refuses(t, "A reset destroys the disk bulk, ", "reset")
	d.Run(t, "reset", "--yes")
	d.server.Says(t, "halted")
	rig.Equal(t, "where a header is", find(t, d.bulk, `"keyslots"`), -1)
}
