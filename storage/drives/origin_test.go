package drives

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A sysfs is a directory that is laid out as the kernel's.
type sysfs struct {
	*testing.T
	root string
}

func (s sysfs) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s sysfs) write(path, content string) {
	path = filepath.Join(s.root, "devices", path)
	s.must(os.MkdirAll(filepath.Dir(path), 0o755))
	s.must(os.WriteFile(path, []byte(content+"\n"), 0o644))
}

func (s sysfs) link(path, target string) {
	path = filepath.Join(s.root, path)
	s.must(os.MkdirAll(filepath.Dir(path), 0o755))
	s.must(os.Symlink(filepath.Join(s.root, "devices", target), path))
}

// disk adds one at a path under devices. Its name stands in for its number.
func (s sysfs) disk(path string) {
	name := filepath.Base(path)
	s.write(path+"/size", "2097152")
	s.write(path+"/ro", "0")
	s.write(path+"/dev", name)
	s.link("block/"+name, path)
	if parent := strings.TrimSuffix(filepath.Dir(path), "/block"); parent != "virtual" {
		s.link("devices/"+path+"/device", parent)
	}
}

func (s sysfs) partition(path string) {
	s.write(path+"/partition", "1")
	s.write(path+"/dev", filepath.Base(path))
}

// everyKindOfDisk returns the directory that stands for /sys/block, and the devices that pods use.
func everyKindOfDisk(t *testing.T) (string, map[string]bool) {
	s := sysfs{t, t.TempDir()}
	const pci = "pci0000:00/0000:00:01.0/"
	for path := range strings.FieldsSeq(`
		PCI/ata1/host0/target0:0:0/0:0:0:0/block/sda
		PCI/ata2/host1/target1:0:0/1:0:0:0/block/sr0
		PCI/host2/rport-2:0-1/target2:0:0/2:0:0:1/block/sdb
		platform/host3/session1/target3:0:0/3:0:0:1/block/sdc
		PCI/host4/session2/target4:0:0/4:0:0:1/block/sdd
		tcm_loop_0/tcm_loop_adapter_0/host5/target5:0:1/5:0:1:0/block/sde
		platform/80860F14:00/mmc_host/mmc0/mmc0:0001/block/mmcblk0
		vbd-51712/block/xvda
		PCI/virtio1/block/vda PCI/virtio2/block/vdb PCI/virtio3/block/vdc PCI/virtio4/block/vdd
		PCI/nvme/nvme0/nvme0n1
		virtual/nvme-subsystem/nvme-subsys1/nvme1n1
		virtual/nvme-subsystem/nvme-subsys2/nvme2n1
		virtual/nvme-fabrics/ctl/nvme3/nvme3n1
		virtual/nvme-subsystem/nvme-subsys4/nvme4n1
		rbd/0/block/rbd0
		virtual/misc/ublk-control/ublkc0/block/ublkb0
		virtual/block/loop0 virtual/block/nbd0 virtual/block/dm-3 virtual/block/md0`) {
		s.disk(strings.Replace(path, "PCI/", pci, 1))
	}
	s.write(pci+"nvme/nvme0/transport", "pcie")
	s.write("virtual/nvme-subsystem/nvme-subsys1/nvme1/transport", "pcie")
	s.write("virtual/nvme-subsystem/nvme-subsys2/nvme2/transport", "tcp")
	s.write("virtual/nvme-fabrics/ctl/nvme3/transport", "rdma")
	s.write("virtual/nvme-subsystem/nvme-subsys4/nvme4/transport", "fc")
	s.partition(pci + "virtio1/block/vda/vda1")
	s.partition("platform/host3/session1/target3:0:0/3:0:0:1/block/sdc/sdc1")
	// A hypervisor has attached these for pods, which use one whole, one by a partition and one through a mapping.
	s.partition(pci + "virtio3/block/vdc/vdc1")
	s.link("devices/"+pci+"virtio4/block/vdd/holders/dm-3", "virtual/block/dm-3")
	return filepath.Join(s.root, "block"), map[string]bool{"vdb": true, "vdc1": true, "dm-3": true}
}

func TestNoVolumeOfAPodIsListedAsADisk(t *testing.T) {
	var names []string
	for _, d := range listIn(everyKindOfDisk(t)) {
		if d.OnSAN {
			d.Name += "(SAN)"
		}
		names = append(names, d.Name)
	}
	const want = "mmcblk0 nvme0n1 nvme1n1 nvme4n1(SAN) sda sdb(SAN) vda xvda"
	if got := strings.Join(names, " "); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestNoVolumeOfAPodIsAmongTheOwnDevices(t *testing.T) {
	const want = "mmcblk0 nvme0n1 nvme1n1 sda sr0 vda1 vda xvda"
	if got := strings.ReplaceAll(strings.Join(ownDevicesIn(everyKindOfDisk(t)), " "), "/dev/", ""); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
