package builder

import (
	"fmt"
	"path"
	"strings"

	"github.com/keelson-os/keelson/base/layout"
)

// ownMappings keeps udev from the node's own encrypted volumes. cryptsetup makes their device files itself, and could
// not close one that udev is reading.
const ownMappings = `SUBSYSTEM=="block", KERNEL=="dm-*", ATTR{dm/name}=="keelson-*", \
  ENV{DM_UDEV_DISABLE_DM_RULES_FLAG}="1", ENV{DM_UDEV_DISABLE_DISK_RULES_FLAG}="1", \
  ENV{DM_UDEV_DISABLE_OTHER_RULES_FLAG}="1"
`

// cloudDisksTimeouts are those that AWS, Google and Azure ask for, in milliseconds. Their disks are on the network, and
// may stall for longer than NVMe's 30 seconds. The kernel would then fail the write, and the filesystem turn read-only.
const cloudDisksTimeouts = `SUBSYSTEM=="block", KERNEL=="nvme*", ENV{DEVTYPE}=="disk", ACTION!="remove", \
  ATTRS{model}=="Amazon Elastic Block Store|nvme_card-pd", ATTR{queue/io_timeout}="4294967295"
SUBSYSTEM=="block", KERNEL=="nvme*", ENV{DEVTYPE}=="disk", ACTION!="remove", \
  ATTRS{model}=="MSFT NVMe Accelerator v1.0", ATTR{queue/io_timeout}="240000"
`

// googleDisksLinks are those that Google's CSI driver looks for. It makes a missing one itself but never removes it,
// and then fails when the disk comes back as another device. For a SCSI disk it also takes the link of Debian's rules.
const googleDisksLinks = `SUBSYSTEM=="block", KERNEL=="nvme*", ENV{DEVTYPE}=="disk", ACTION!="remove", \
  ATTRS{model}=="nvme_card-pd", PROGRAM=="` + layout.GoogleDiskName + ` $devnode", SYMLINK+="disk/by-id/google-%c"
`

// nfsDefaults has mounts negotiate from version 4.1 down. With 4.2 the kernel reads by READ_PLUS, to which nfs-ganesha
// before 6.2 answers wrongly, and pods then read zeros with no error.
const nfsDefaults = "[ NFSMount_Global_Options ]\nDefaultvers=4.1\n"

// addStorage adds what it takes to attach pods' volumes. The kubelet runs these programs, and so do storage drivers,
// which enter the host's namespaces for that.
func addStorage(t *tree) {
	for _, source := range []string{
		"sbin/mount.nfs", "sbin/rpcbind", "sbin/rpc.statd", "sbin/sm-notify",
		"sbin/iscsiadm", "sbin/iscsid",
		"sbin/fsck", "sbin/resize2fs", "sbin/mkfs.xfs", "sbin/xfs_growfs", "sbin/fstrim",
		"sbin/blockdev", "sbin/dmsetup", "bin/lsblk", "bin/findmnt", "bin/udevadm",
	} {
		t.debianProgram(layout.Bin+"/"+path.Base(source), "usr/"+source)
	}
	t.link(layout.Bin+"/mount.nfs4", "mount.nfs")
	t.link(layout.Bin+"/start-statd", path.Base(layout.Init))
	for _, kind := range []string{"ext2", "ext3", "ext4"} {
		t.link(layout.Bin+"/mkfs."+kind, "mke2fs")
		t.link(layout.Bin+"/fsck."+kind, "e2fsck")
	}
	for _, name := range []string{"etc/netconfig", "etc/rpc"} {
		t.file(name, t.fromDebian(name))
	}
	t.file("etc/nfsmount.conf", []byte(nfsDefaults))
	t.appendTo("etc/passwd", fmt.Sprintf("_rpc:x:%d:%[1]d::/:\n", layout.RPCUser))
	t.appendTo("etc/group", fmt.Sprintf("_rpc:x:%d:\n", layout.RPCUser))
	addUdevRules(t)
}

// addUdevRules adds only the rules for block devices. Others would rename NICs and load modules.
func addUdevRules(t *tree) {
	const dir = "usr/lib/udev/"
	for _, helper := range []string{"ata_id", "scsi_id"} {
		t.debianProgram(dir+helper, dir+helper)
	}
	const rules = "55-dm 60-block 60-persistent-storage 60-persistent-storage-dm 95-dm-notify"
	for name := range strings.FieldsSeq(rules) {
		file := dir + "rules.d/" + name + ".rules"
		t.file(file, t.fromDebian(file))
	}
	t.file(dir+"rules.d/50-keelson.rules", []byte(ownMappings+cloudDisksTimeouts+googleDisksLinks))
	t.link(layout.GoogleDiskName, path.Base(layout.Init))
}

func (t *tree) appendTo(name, text string) { t.file(name, append(t.nodes[name].data, text...)) }
