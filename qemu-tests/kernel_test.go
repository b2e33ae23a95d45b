//go:build qemu

package qemutests

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/uki"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// otherLoader is as long as the name that it replaces.
const otherLoader = "systemd-next"

// withOtherLoader returns the build's update, with a boot loader that differs from the installed one in its name.
func withOtherLoader(t *testing.T) string {
	t.Helper()
	built := rig.Must[[]byte](t)(os.ReadFile(rig.Out(builder.UpdateFile)))
	u := rig.Must[*update.Reader](t)(update.Open(bytes.NewReader(built)))
	kernel := imagetest.Edited(t, u.Kernel, uki.Loader, func(loader []byte) []byte {
		wide := func(text string) []byte { return efi.UTF16(text)[:2*len(text)] }
		loader = bytes.ReplaceAll(loader, wide("systemd-boot 2"), wide(otherLoader+" 2"))
		return bytes.ReplaceAll(loader, []byte("LoaderInfo: systemd-boot"), []byte("LoaderInfo: "+otherLoader))
	})
	var root, out bytes.Buffer
	imagetest.Must(t, u.CopyRoot(&root))
	imagetest.Must(t, update.Write(&out, u.Header, kernel, root.Bytes(), nil))
	return rig.File(t, "other-loader.update", out.String())
}

type bootRow struct {
	KernelArguments           []string
	BootLoader, UpdateFailure string
	Sealed, SecureBoot        bool
	Locked                    bool
}

func TestKernelArgumentsAndTheBootLoaderAreUpdatedUnderSecureBoot(t *testing.T) {
	r := rig.NewRack(t, 1)
	s, file, secondPort := r.Servers[0], withOtherLoader(t), filepath.Join(r.Dir(t), "ttyS1")
	s.SecureBoot, s.TPM = true, r.Dir(t)
	configuration := func(lines string) string { return rig.File(t, "cluster.yaml", slowCluster+lines) }
	row := func(t *testing.T) bootRow { return clitest.Rows[bootRow](t, r.CLI, "status")[0] }
	holds := func(t *testing.T, path, want string) {
		t.Helper()
		if got := strings.TrimSpace(r.Run(t, "inspect", "file", path)); got != want {
			t.Errorf("%s holds %q, and not %q", path, got, want)
		}
	}
	pending := func(s clitest.Status) bool { return s.HasReason(reason.KernelArgumentsPending) }
	const hugePages = "/proc/sys/vm/nr_hugepages"

	r.Run(t, "init")
	first := configuration("kernelArguments: [hugepages=2]\nmodules: [nbd]\n")
	s.Devices = slices.Concat(
		rig.Drive(r.Disk(t, 16, ""), "virtio-blk-pci,bootindex=0"), // once it is installed, the stick is passed over
		[]string{"-device", "qemu-xhci"},
		rig.Drive(installerImage(t, r, "first.img", "--config", first, "--enrol"), "usb-storage,bootindex=1"),
		[]string{"-chardev", "file,id=second,path=" + secondPort, "-device", "isa-serial,chardev=second,index=1"},
	)
	s.On(t)
	s.Says(t, "the Secure Boot keys are enrolled")
	r.Run(t, "adopt", s.NodeAPI.String())
	t.Run("TheInstalledNodeHasItsArguments", func(t *testing.T) {
		holds(t, hugePages, "2")
		rig.Equal(t, "a warning of its arguments", pending(r.Status(t)), false)
		clitest.Mentions(t, row(t).BootLoader, "systemd-boot")
	})

	// The initramfs loads the first module, and PID 1 the second.
	const good = "kernelArguments: [hugepages=4]\nmodules: [nbd]\n" +
		"moduleParameters: {virtio-blk: {queue_depth: 64}, nbd: {nbds_max: 3}}\n"
	clitest.Mentions(t, r.Run(t, "config", "apply", "--yes", configuration(good)), "keelson upgrade FILE")
	clitest.AwaitRow(t, r.CLI, pending, "status")
	r.Run(t, "upgrade", file, "--force")
	t.Run("AnUpgradeBringsNewArgumentsAndParameters", func(t *testing.T) {
		holds(t, hugePages, "4")
		holds(t, "/sys/module/virtio_blk/parameters/queue_depth", "64")
		holds(t, "/sys/module/nbd/parameters/nbds_max", "3")
		rig.Equal(t, "a warning of its arguments", pending(r.Status(t)), false)
	})
	t.Run("TheKeptUpdateInstallsItsLoader", func(t *testing.T) { clitest.Mentions(t, row(t).BootLoader, otherLoader) })

	bad := strings.Replace(good, "hugepages=4", `"console=ttyS1,115200", module_blacklist=erofs`, 1)
	r.Run(t, "config", "apply", "--yes", configuration(bad))
	r.Refuses(t, "with its earlier kernel arguments", "upgrade", file, "--force")
	t.Run("ArgumentsThatStopTheBootAreNotKept", func(t *testing.T) {
		holds(t, hugePages, "4")
		clitest.Mentions(t, row(t).UpdateFailure, "it could not start")
	})
	t.Run("TheConsoleWasOnTheOtherPort", func(t *testing.T) {
		clitest.Mentions(t, string(rig.Must[[]byte](t)(os.ReadFile(secondPort))), layout.ConsoleCannotStart)
	})
	t.Run("TheNewLoaderStartsAndTheDisksUnseal", func(t *testing.T) {
		info := r.Run(t, "inspect", "file", efi.Path+"/LoaderInfo"+efi.Loader)
		clitest.Mentions(t, strings.ReplaceAll(info, "\x00", ""), otherLoader)
		clitest.AwaitRow(t, r.CLI, func(b bootRow) bool { return b.Sealed && b.SecureBoot && !b.Locked }, "status")
	})
}
