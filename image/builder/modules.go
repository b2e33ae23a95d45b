package builder

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ulikunitz/xz"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kernel/modules"
)

// bootModules are what it takes to reach and verify the root on any disk, and to guard a trial. Each
// is the start of a path under the kernel's modules; dependencies are added.
func bootModules() []string {
	return strings.Fields(`
		fs/efivarfs/ fs/erofs/ drivers/md/dm-verity. crypto/crc32c_generic. arch/x86/crypto/sha256-ssse3.
		drivers/block/virtio_blk. drivers/block/xen-blkfront. drivers/nvme/host/nvme.
		drivers/pci/controller/vmd. drivers/pci/controller/pci-hyperv.
		drivers/ata/ahci. drivers/ata/ata_piix. drivers/ata/ata_generic.
		drivers/scsi/sd_mod. drivers/scsi/virtio_scsi. drivers/scsi/vmw_pvscsi. drivers/scsi/hv_storvsc.
		drivers/scsi/sym53c8xx_2/
		drivers/scsi/megaraid/megaraid_sas. drivers/scsi/mpt3sas/ drivers/scsi/mpi3mr/ drivers/scsi/hpsa.
		drivers/scsi/smartpqi/
		drivers/scsi/aacraid/ drivers/scsi/isci/ drivers/message/fusion/mptsas. drivers/message/fusion/mptspi.
		drivers/usb/host/xhci-pci drivers/usb/host/ehci-pci. drivers/usb/storage/usb-storage. drivers/usb/storage/uas.
		drivers/mmc/core/mmc_block. drivers/mmc/host/sdhci-pci. drivers/mmc/host/sdhci-acpi.
		drivers/mmc/host/rtsx_ drivers/pinctrl/intel/ drivers/ufs/host/ufshcd-pci. drivers/md/raid1.
		drivers/block/loop.
		drivers/char/ttyprintk.
		drivers/firmware/efi/efi-pstore. drivers/mfd/lpc_ich. drivers/i2c/busses/i2c-i801.
		drivers/watchdog/softdog. drivers/watchdog/i6300esb.
		drivers/watchdog/iTCO_wdt. drivers/watchdog/sp5100_tco. drivers/watchdog/wdat_wdt.
		drivers/watchdog/hpwdt. drivers/watchdog/xen_wdt.`)
}

// rootModules are the rest of what servers, mini PCs and virtual machines need.
func rootModules() []string {
	return slices.Concat(bootModules(), deviceModules(), strings.Fields(`
		arch/x86/crypto/aesni arch/x86/crypto/crc arch/x86/crypto/ghash arch/x86/crypto/sha crypto/
		drivers/ata/sata_ drivers/nvme/host/ drivers/scsi/sr_mod. drivers/scsi/sg. drivers/scsi/iscsi_tcp.
		drivers/scsi/device_handler/
		drivers/scsi/qla2xxx/qla2xxx. drivers/scsi/lpfc/ drivers/scsi/mvsas/ drivers/scsi/arcmsr/
		drivers/block/loop. drivers/block/nbd. drivers/block/rbd. drivers/md/dm- drivers/md/raid
		drivers/block/ublk_drv. drivers/uio/uio_pci_generic.
		drivers/target/target_core_user. drivers/target/loopback/ fs/configfs/ fs/nfsd/
		arch/x86/kvm/ drivers/vhost/ drivers/vfio/ drivers/net/macvtap.
		drivers/net/ethernet/ drivers/net/phy/ drivers/net/mdio/ drivers/net/usb/ drivers/net/hyperv/
		drivers/net/vmxnet3/
		drivers/net/virtio_net. drivers/net/xen-netfront. drivers/net/bonding/ drivers/net/wireguard/
		drivers/net/vxlan/ drivers/net/ipvlan/
		drivers/net/veth. drivers/net/tun. drivers/net/dummy. drivers/net/macvlan. drivers/net/geneve.
		drivers/net/ifb. drivers/net/vrf.
		drivers/virtio/ drivers/hv/ drivers/firmware/qemu_fw_cfg. drivers/acpi/button.
		drivers/cpufreq/acpi-cpufreq. drivers/edac/
		drivers/char/tpm/ drivers/char/hw_random/ drivers/char/ipmi/ drivers/char/virtio_console. drivers/watchdog/
		drivers/hid/hid-generic. drivers/hid/usbhid/usbhid.
		fs/ext4/ fs/xfs/ fs/btrfs/ fs/overlayfs/ fs/fuse/ fs/quota/ fs/fat/ fs/isofs/ fs/nfs/ fs/ceph/ fs/smb/client/
		fs/nls/nls_ascii. fs/nls/nls_cp437. fs/nls/nls_utf8.
		net/netfilter/ net/bridge/ net/ipv4/ net/ipv6/ net/8021q/ net/sched/ net/sctp/ net/xfrm/ net/tls/`))
}

// deviceModules drive what a node can boot without, but what its owner or its pods expect to work.
func deviceModules() []string {
	const sensors = `
		drivers/hwmon/coretemp. drivers/hwmon/k10temp. drivers/hwmon/k8temp. drivers/hwmon/fam15h_power.
		drivers/hwmon/acpi_power_meter. drivers/hwmon/drivetemp. drivers/hwmon/i5500_temp. drivers/hwmon/i5k_amb.
		drivers/hwmon/it87. drivers/hwmon/nct6683. drivers/hwmon/nct6775. drivers/hwmon/dell-smm-hwmon.
		drivers/hwmon/jc42. drivers/hwmon/spd5118. drivers/i2c/busses/i2c-piix4. drivers/i2c/i2c-dev.`
	const power = `
		drivers/acpi/ac. drivers/acpi/battery. drivers/acpi/fan. drivers/acpi/acpi_ipmi.
		drivers/acpi/acpi_pad. drivers/powercap/intel_rapl_msr. drivers/thermal/intel/x86_pkg_temp_thermal.
		drivers/thermal/intel/intel_pch_thermal. drivers/platform/x86/intel/pmc/ arch/x86/kernel/msr.`
	const graphics = `
		drivers/gpu/drm/i915/i915. drivers/gpu/drm/amd/amdgpu/ drivers/gpu/drm/virtio/`
	const rdma = `
		drivers/infiniband/core/ drivers/infiniband/hw/mlx4/ drivers/infiniband/hw/mlx5/ drivers/infiniband/hw/irdma/
		drivers/infiniband/hw/bnxt_re/ drivers/infiniband/sw/rxe/ drivers/infiniband/ulp/ipoib/ net/sunrpc/xprtrdma/`
	const storage = `
		drivers/scsi/fnic/ drivers/scsi/qedf/ drivers/scsi/xen-scsifront. drivers/md/bcache/ drivers/nvme/target/
		drivers/ata/pata_amd. drivers/ata/pata_marvell. drivers/misc/hpilo. drivers/dma/ioat/`
	const usb = `
		drivers/usb/host/uhci-hcd. drivers/usb/host/ohci-pci. drivers/usb/class/cdc-acm. drivers/usb/serial/ch341.
		drivers/usb/serial/cp210x. drivers/usb/serial/ftdi_sio. drivers/usb/serial/pl2303.
		drivers/hid/hid-apple. drivers/hid/hid-cherry. drivers/hid/hid-microsoft.`
	const guests = `
		drivers/misc/vmw_balloon. drivers/misc/vmw_vmci/ drivers/input/serio/hyperv-keyboard. drivers/pci/xen-pcifront.
		drivers/virt/coco/ drivers/crypto/virtio/ drivers/vdpa/ net/vmw_vsock/ net/openvswitch/`
	return strings.Fields(sensors + power + graphics + rdma + storage + usb + guests)
}

// everyBoot lists the modules that every node loads. They are stored unpacked,
// since the kernel's xz costs many times what the root's own compression does.
func everyBoot() []string {
	return strings.Fields(`efivarfs erofs dm_verity dm_crypt aesni_intel ext4 quota_v2 overlay
		br_netfilter veth nf_conntrack_netlink nft_chain_nat nft_ct`)
}

func unpackModule(packed []byte) ([]byte, error) {
	reader, err := xz.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

func (b *Builder) kernelRelease() (string, error) {
	found, err := os.ReadDir(b.inDebian(layout.Modules))
	if err != nil || len(found) != 1 {
		return "", errors.Join(errors.New("expected the modules of one kernel"), err)
	}
	return found[0].Name(), nil
}

// depmod indexes the modules under base, unless that has been done, since it takes seconds.
func (b *Builder) depmod(ctx context.Context, base, kernel string) error {
	if isIndexed(base) {
		return nil
	}
	if err := b.debian.Run(ctx, "usr/sbin/depmod", "--config", os.DevNull, "--basedir", base, kernel); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(base, indexedFile), nil, 0o644)
}

// indexedFile records that depmod has finished in a directory.
const indexedFile = "indexed"

func isIndexed(base string) bool {
	_, err := os.Stat(filepath.Join(base, indexedFile))
	return err == nil
}

// addModules adds the modules that have one of the prefixes to t, with their firmware, and with indexes that
// list no others.
func (b *Builder) addModules(ctx context.Context, t *tree, prefixes []string) error {
	kernel, err := b.kernelRelease()
	if err != nil {
		return err
	}
	dir := filepath.Join(layout.Modules, kernel)
	if err := b.depmod(ctx, b.debian.Dir, kernel); err != nil {
		return err
	}
	files, stored, err := chooseModules(b.inDebian(dir), prefixes)
	if err != nil {
		return err
	}
	// The subset lies inside Debian's tree, so that it goes when the packages change.
	subset := b.inDebian(fmt.Sprintf("modules-%.8x", sha256.Sum256([]byte(strings.Join(stored, " ")))))
	if !isIndexed(subset) {
		if err := b.copyModules(subset, dir, files, stored); err != nil {
			return err
		}
	}
	if err := b.depmod(ctx, subset, kernel); err != nil {
		return err
	}
	indexes := strings.Fields(`modules.dep modules.dep.bin modules.alias modules.alias.bin modules.softdep
		modules.devname modules.builtin.bin modules.builtin.alias.bin`)
	for _, file := range slices.Concat(stored, indexes) {
		t.file(filepath.Join(dir, file), t.read(filepath.Join(subset, dir, file)))
	}
	named, err := b.namedFirmware(ctx, filepath.Join(subset, dir), stored)
	if err != nil {
		return err
	}
	return b.addFirmware(t, named)
}

// chooseModules returns the files of the modules with one of the prefixes and of those that they need, and the name
// under which each is to be stored. That lacks ".xz" if the file is to be unpacked.
func chooseModules(dir string, prefixes []string) (files, stored []string, err error) {
	all, err := modules.Open(dir)
	if err != nil {
		return nil, nil, err
	}
	files = []string{"modules.order", "modules.builtin", "modules.builtin.modinfo"}
	for _, file := range all.All() {
		if isUnder(file, "kernel/", prefixes) {
			files = append(files, all.Files(modules.Name(file))...)
		}
	}
	slices.Sort(files)
	files = slices.Compact(files)
	stored = slices.Clone(files)
	for _, module := range everyBoot() {
		if all.Files(module) == nil {
			return nil, nil, fmt.Errorf("this kernel has no module %s, which everyBoot lists", module)
		}
		for _, file := range all.Files(module) {
			if i := slices.Index(files, file); i >= 0 {
				stored[i] = strings.TrimSuffix(file, ".xz")
			}
		}
	}
	return files, stored, nil
}

// copyModules copies what [chooseModules] returned from dir in Debian's tree to dir under base.
func (b *Builder) copyModules(base, dir string, files, stored []string) error {
	subset := b.newTree()
	subset.link("lib", "usr/lib")
	for i, file := range files {
		content := subset.read(b.inDebian(filepath.Join(dir, file)))
		if stored[i] != file {
			unpacked, err := unpackModule(content)
			if err != nil {
				return fmt.Errorf("unpack %s: %w", file, err)
			}
			content = unpacked
		}
		subset.file(filepath.Join(dir, stored[i]), content)
	}
	return subset.write(base)
}
