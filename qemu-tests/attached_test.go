//go:build qemu

package qemutests

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/qemu"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A filerClient is a lone node whose pods have the volumes of testdata/attached.yaml.
type filerClient struct {
	*node
	filer *rig.Filer
	// cidata is the file of a LUN that has that label.
	cidata string
	// initiator is the node's name for iSCSI.
	initiator string
}

// strandedPort leads to the NFS server too, for the pod "stranded" alone.
const strandedPort = 2050

// A boot is dear, so these checks share one node and one reboot. One that fails does not keep the others from running.
func TestWhatPodsExpectOfANode(t *testing.T) {
	c := &filerClient{node: &node{Cluster: rig.New(t, localcluster.QEMU)}, filer: rig.NewFiler(t)}
	c.filer.AddLUN(t, "ext4", 64)
	c.filer.AddLUN(t, "xfs", 320)
	c.filer.AddLUN(t, "block", 64)
	c.cidata = c.labelCidata(t, c.filer.AddLUN(t, "cidata", 128))
	c.filer.Start(t)

	c.Run(t, c.Up()...)
	for _, port := range rig.FilerPorts() {
		c.filer.Offer(t, c.Cluster, port, port)
	}
	strand := c.filer.Offer(t, c.Cluster, strandedPort, 2049)
	c.AllowPrivileges(t)
	image := rig.Busybox(t)
	image.Programs["lock"] = rig.Program(t, "github.com/keelson-os/keelson/qemu-tests/testdata/lock").Programs["lock"]
	c.Run(t, "images", "import", rig.Archive(t, image, rig.BusyboxImage))

	t.Run("NoDaemonRunsForVolumesThatNobodyUses", c.noDaemonRuns)
	t.Run("DevicesAreThereAndDescribed", c.devicesAreThereAndDescribed)
	c.ApplyTestdata(t, "attached.yaml")
	t.Run("TheHost", c.hostBeforeReboot)
	t.Run("VolumesAreWritten", c.volumesAreWritten)
	t.Run("Metrics", c.metricsBeforeReboot)

	strand()
	c.Run(t, "reboot", "--force") // with no drain, so the volumes are still mounted
	c.filer.Offer(t, c.Cluster, strandedPort, 2049)

	t.Run("ALostServerHasNotSpoiledTheShutdown", c.shutdownWasClean)
	t.Run("VolumesHoldTheirData", c.volumesHoldTheirData)
	t.Run("TheHostAfterTheReboot", c.hostAfterReboot)
	t.Run("MetricsAfterTheReboot", c.metricsAfterReboot)
	t.Run("VolumesAreDetachedWithTheirPods", c.volumesAreDetached)
	t.Run("AnAttachedVolumeIsLeftAlone", c.anAttachedVolumeIsLeftAlone)
	if t.Failed() {
		for _, service := range []string{"udev", "iscsi", "nfs-locks", "kernel"} {
			log, err := c.Try(t.Context(), "logs", service)
			t.Logf("the log of %s: %v\n%s", service, err, log[max(len(log)-6000, 0):])
		}
	}
}

func (c *filerClient) labelCidata(t *testing.T, file string) string {
	t.Helper()
	if err := c.filer.Debian.Run(t.Context(), "usr/sbin/mkfs.fat", "-n", "CIDATA", file); err != nil {
		t.Fatal(err)
	}
	return file
}

// asDriver runs a script in which "host" runs one of the node's programs, as Longhorn and other drivers do.
func (c *filerClient) asDriver(t *testing.T, script string) string {
	t.Helper()
	// The path keeps busybox from running its own program of that name.
	return c.OnNode(t, rig.Node, `set -e; host() { busybox nsenter -t 1 -m -- /usr/bin/"$@"; }; `+script)
}

func (c *filerClient) initiatorName(t *testing.T) string {
	t.Helper()
	return c.Services(t)["iscsi"].Detail
}

func (c *filerClient) noDaemonRuns(t *testing.T) {
	services := c.Services(t)
	for _, name := range []string{"iscsi", "nfs-locks"} {
		if s := services[name]; s.State != "running" || s.PID != 1 {
			t.Errorf("it should only wait for a call: %+v", s)
		}
	}
	c.initiator = c.initiatorName(t)
	clitest.Mentions(t, c.initiator, "iqn.")
}

func (c *filerClient) devicesAreThereAndDescribed(t *testing.T) {
	clitest.Mentions(t, c.asDriver(t, `host udevadm settle
		grep ID_FS_TYPE /host/run/udev/data/b$(cat /sys/class/block/vda5/dev)
		echo lsblk: $(host lsblk -no PARTLABEL /dev/vda1)
		echo NIC: $(cd /sys/class/net; echo e*)
		cd /host/dev
		busybox stat -c '%n %A' disk/by-partlabel/keelson-esp mapper/keelson-data fuse net/tun loop-control`),
		"E:ID_FS_TYPE=crypto_LUKS", "lsblk: keelson-esp", "NIC: eth0", "keelson-esp l", "keelson-data b",
		"fuse crw-rw-rw-", "tun crw-rw-rw-", "loop-control crw-------")
	// Opening a static node loads its module. dmsetup waits for udev to make its link.
	clitest.Mentions(t, c.asDriver(t, `for name in net/tun vhost-net vfio/vfio; do true </host/dev/$name; done
		echo loaded: $(grep -cE '^(tun|vhost_net|vfio) ' /proc/modules)
		host modprobe --dry-run --all kvm_intel kvm_amd vfio_pci nvme_tcp rbd dm_thin_pool uio_pci_generic
		if grep -qwE 'vmx|svm' /proc/cpuinfo; then ls /host/dev/kvm; fi
		host dmsetup create probe --table '0 8 zero'
		ls -l /host/dev/mapper/probe
		host dmsetup remove probe`), "loaded: 3", "probe -> ../dm-")
}

func (c *filerClient) volumesAreWritten(t *testing.T) {
	for pod, mount := range map[string]string{"nfs4": "vers=4.1", "nfs3": "vers=3", "ext4": " ext4 ", "xfs": " xfs "} {
		t.Run(pod, func(t *testing.T) {
			t.Parallel()
			c.AwaitPods(t, pod)
			const script = "echo kept >/data/note && sync /data/note && /lock /data/note && grep /data /proc/mounts"
			clitest.Mentions(t, c.Shell(t, pod, script), mount)
		})
	}
	t.Run("block", func(t *testing.T) {
		c.AwaitPods(t, "block", "stranded")
		c.Shell(t, "block", "echo kept | dd of=/dev/raw conv=notrunc,fsync")
		clitest.Mentions(t, c.asDriver(t, "ls /host/dev/disk/by-id"), "scsi-", "wwn-")
	})
}

func (c *filerClient) shutdownWasClean(t *testing.T) {
	console := c.Run(t, "vm", "console", rig.Node)
	for _, step := range []string{"stopping the services", "unmounting"} {
		if strings.Contains(console, step+" did not finish") {
			t.Errorf("%s did not finish:\n%s", step, console)
		}
	}
	for _, volume := range []string{"state", "data"} {
		if log := c.Run(t, "logs", volume); strings.Contains(log, "recovering journal") {
			t.Errorf("%s was not unmounted:\n%s", volume, log)
		}
	}
}

func (c *filerClient) volumesHoldTheirData(t *testing.T) {
	rig.Equal(t, "the initiator's name", c.initiatorName(t), c.initiator)
	const note = "cat /data/note"
	scripts := map[string]string{"nfs4": note, "nfs3": note, "ext4": note, "xfs": note, "block": "head -c 10 /dev/raw"}
	for pod, script := range scripts {
		t.Run(pod, func(t *testing.T) {
			t.Parallel()
			c.AwaitShell(t, pod, "echo runs", "runs")
			rig.Equal(t, "what it reads", c.Shell(t, pod, script), "kept\nlast")
		})
	}
}

func (c *filerClient) volumesAreDetached(t *testing.T) {
	c.Kubectl(t, "delete", "pod", "nfs4", "nfs3", "stranded", "ext4", "xfs", "block")
	const left = "ls /sys/class/iscsi_session; grep ' nfs' /proc/1/mounts; echo nothing"
	c.AwaitOutput(t, "nothing", "debug", rig.BusyboxImage, "--", "sh", "-c", left)
}

// anAttachedVolumeIsLeftAlone gives the node two disks that are alike: first one by iSCSI, and then one of its own.
func (c *filerClient) anAttachedVolumeIsLeftAlone(t *testing.T) {
	before := fingerprint(t, c.cidata)
	// Without the firmware's driver the node has no seed, and so looks at every disk.
	c.asDriver(t, `host modprobe -r qemu_fw_cfg
		host iscsiadm -m discovery -t sendtargets -p 192.0.2.1
		host iscsiadm -m node -T iqn.2026-01.test.keelson:cidata --login
		host udevadm wait --timeout=300 /dev/disk/by-label/CIDATA`)
	const disks = "\ndisks: [{name: more, match: {size: 128MiB}, wipe: true}]\n"
	cluster, _, _ := strings.Cut(c.Run(t, "config", "get"), "\n---")
	apply := []string{"config", "apply", "--yes", rig.File(t, "cluster.yaml", cluster+disks)}
	c.Refuses(t, "no disk matches", apply...)
	rig.Equal(t, "the volume is searched for a seed", c.mountsADiskForItsSeed(t), false)

	own := rig.File(t, "own.raw", "")
	if err := os.Truncate(own, 128<<20); err != nil {
		t.Fatal(err)
	}
	c.plugIn(t, c.labelCidata(t, own))
	rig.Equal(t, "the node's own disk is searched for a seed", c.mountsADiskForItsSeed(t), true)
	c.AwaitReady(t)
	c.Run(t, apply...)
	c.Shows(t, "keelson-disk-more", "disks")
	rig.Equal(t, "the volume", fingerprint(t, c.cidata), before)
}

// mountsADiskForItsSeed has the node look for a seed again. It makes the mount point only when it has a disk for it.
func (c *filerClient) mountsADiskForItsSeed(t *testing.T) bool {
	t.Helper()
	before := c.Services(t)["seed"]
	c.Run(t, "services", "restart", "seed")
	c.AwaitService(t, "seed", func(s clitest.Service) bool {
		return s.Restarts > before.Restarts && s.State == "running"
	})
	type file struct{ Name string }
	files := clitest.AwaitRows(t, c.CLI, func([]file) bool { return true }, "inspect", "files", "/run/keelson")
	return slices.Contains(files, file{"seed"})
}

func (c *filerClient) plugIn(t *testing.T, file string) {
	t.Helper()
	monitor := func(command string, arguments map[string]string) {
		if err := qemu.Monitor(t.Context(), c.Machine(t).Hardware(), command, arguments); err != nil {
			t.Fatal(err)
		}
	}
	monitor("blockdev-add", map[string]string{"driver": "file", "node-name": "own", "filename": file})
	monitor("device_add", map[string]string{"driver": "virtio-blk-pci", "bus": "spare", "drive": "own"})
	c.AwaitOutput(t, fmt.Sprint(128<<20/512), "inspect", "file", "/sys/block/vdb/size")
}
