package kernelargs_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/kernelargs"
)

func TestWhatServersNeedIsTaken(t *testing.T) {
	for _, argument := range kernelargs.Split(`console=ttyS1,115200n8 intel_iommu=on iommu=pt hugepagesz=1G hugepages=4
		isolcpus=managed_irq,domain,2-7 nosmt mitigations=auto,nosmt vfio-pci.ids=10de:1db6 acpi_osi="!Windows 2020"
		acpi_osi= iTCO_wdt.heartbeat=60 e1000e.InterruptThrottleRate=1,1 modprobe.blacklist=nouveau panic=-1 panic=30
		init_on_alloc=1 rodata=on initcall_blacklist=sysfb_init lsm=lockdown,bpf efi=debug memmap=64K$0x18690000
		8250.nr_uarts=8 raid1.x=1 mds=full dyndbg="file drivers/usb/* +p"`) {
		if err := kernelargs.Check(argument); err != nil {
			t.Error(err)
		}
	}
}

func TestNoSpellingReplacesInitOrTheRoot(t *testing.T) {
	for _, argument := range []string{
		"init=/bin/sh", "rdinit=/usr/bin/modprobe", `rdinit="/x"`, `"rdinit=/x"`, `"rdinit"=/x`, `rd"init"=/x`,
		"rdinit", "initrd=x", "initrdmem=1M,1M", "noinitrd", "noinitrdx", "x=initrd=evil", "myinitrd=evil",
		"root=/dev/sda", "rootfstype=ext4", "rootflags=x", "rw", "nfsroot=x", "resume=/dev/sda", "resume-offset=1",
		"dm-mod.create=x", "dm_mod.create=x", `dm-mod.create="a,,,ro, 0 1 linear 8:0 0"`,
		"dm-verity.prefetch_cluster=0", "md=0,/dev/sda", "md-mod.start_dirty_degraded=1", "blkdevparts=sda:1M(a)",
		"keelson.root=00", "sysctl.kernel.modprobe=/x", "sysctl.kernel/core_pattern=|/x", "sysctl/kernel/modprobe=/x",
		"--", "-- x", "quiet -- x", "quiet rdinit=/x", "quiet\trdinit=/x", "quiet\nrdinit=/x",
		"a=\u00a0rdinit=/x", "a=\x00",
		`a="b`, `a=b"`, `a="b" rdinit="/x"`, `a="b keelson.root=00"`, `a="b -- c"`, "", " ", "=x",
		"KEELSON_SLOT=b", "GODEBUG=x", "LD_PRELOAD=/x", "TOMOYO_loader=/x", "S",
		"initcall_blacklist=populate_rootfs", "initcall-blacklist=sysfb_init,init_tis",
		"lsm=bpf", "efi=debug,noruntime",
		"efivar_ssdt=x", "firmware-class.path=/var", "nfs.cache-getent=/x", "drbd.usermode_helper=/x", "kgdboc=ttyS0",
		"panic=0", "panic=00", "panic=0x0", "panic=-0", `panic="0"`, "panic",
	} {
		if kernelargs.Check(argument) == nil {
			t.Errorf("%q is taken", argument)
		}
	}
}

func TestALineIsSplitAtSpacesOutsideQuotes(t *testing.T) {
	got := kernelargs.Split(" a  b=\"c d\"\te=\"f g\n")
	if want := []string{"a", `b="c d"`, "e=\"f g\n"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestTheNumberAndTheSizeAreLimited(t *testing.T) {
	most := slices.Repeat([]string{"a"}, kernelargs.MaxCount)
	longest := strings.Repeat("a", kernelargs.MaxBytes)
	if kernelargs.CheckAll(most) != nil || kernelargs.CheckAll([]string{longest}) != nil {
		t.Error("what is at the limit is refused")
	}
	if kernelargs.CheckAll(append(most, "a")) == nil || kernelargs.CheckAll([]string{longest + "a"}) == nil {
		t.Error("what is over the limit is taken")
	}
}

func FuzzWhatIsTakenStaysOneArgument(f *testing.F) {
	f.Add(`a="b c"`)
	f.Fuzz(func(t *testing.T, argument string) {
		want := []string{"before", argument, "after"}
		if kernelargs.Check(argument) == nil && !slices.Equal(kernelargs.Split(strings.Join(want, " ")), want) {
			t.Errorf("%q changes its neighbours", argument)
		}
	})
}
