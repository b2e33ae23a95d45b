package installer_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/image/installerimage"
	"github.com/keelson-os/keelson/storage/bootinfo"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
)

const size = 16 << 30

func TestWhichDiskIsTaken(t *testing.T) {
	ours, theirs := seed.Owner{Image: []byte("ours")}, seed.Owner{Image: []byte("theirs")}
	all := map[string]installer.Survey{
		"blank":     {},
		"spare":     {},
		"small":     {},
		"data":      {Content: disk.Foreign},
		"stick":     {Content: disk.InstallerImage},
		"unnamed":   {Content: disk.System},
		"bulk":      {Content: disk.Taken},
		"failing":   {Content: disk.Unreadable},
		"installed": {Content: disk.System, BootInfo: &bootinfo.Info{Owner: ours, InstallerImage: "this"}},
		"member":    {Content: disk.System, BootInfo: &bootinfo.Info{Owner: ours, InstallerImage: "earlier"}},
		"rotated": {
			Content:  disk.System,
			BootInfo: &bootinfo.Info{Owner: seed.Owner{Image: []byte("later"), FormerImages: [][]byte{ours.Image}}},
		},
		"foreign": {
			Content:  disk.System,
			BootInfo: &bootinfo.Info{Owner: theirs},
		},
		"reset": {Content: disk.System, BootInfo: &bootinfo.Info{}},
	}
	for _, c := range []struct{ disks, flags, serial, want string }{
		{"stick small blank", "", "", "install blank"},
		{"stick", "wipe", "stick", "no disk matches"},
		{"blank spare", "", "", `2 disks match "any disk", so none was touched: blank (serial="blank"`},
		{"blank data", "", "BLANK", "install blank"},
		{"blank data", "", "data", "holds data, and was not touched"},
		{"blank data", "wipe", "data", "install data"},
		{"blank installed", "reinstall", "blank", "start installed"},
		{"member", "wipe", "", "start member"},
		{"member", "reinstall", "", "install member"},
		{"rotated", "wipe", "", "start rotated"},
		{"foreign", "", "", "start foreign"},
		{"foreign", "wipe", "", "install foreign"},
		{"unnamed", "wipe", "", "start unnamed"},
		{"reset", "", "", "install reset"},
		{"blank bulk", "", "", "install blank"},
		{"bulk", "wipe", "", "no disk matches"},
		{"bulk", "reinstall", "", "no disk matches"},
		{"bulk", "wipe", "bulk", "volumes or etcd data, and was not touched"},
		{"bulk", "reinstall", "bulk", "install bulk"},
		{"failing", "reinstall", "failing", "cannot be read, and was not touched"},
		{"failing blank", "", "blank", "install blank"},
		{"failing data", "wipe", "data", "install data"},
	} {
		var found []installer.Survey
		for name := range strings.FieldsSeq(c.disks) {
			s := all[name]
			s.Drive = drives.Drive{Name: name, Serial: name, Size: size}
			if name == "small" {
				s.Size = disk.MinSize - 1
			}
			found = append(found, s)
		}
		plan := installer.Plan{
			ID:        "this",
			Owner:     ours,
			Disk:      config.DiskMatch{Serial: c.serial},
			Wipe:      c.flags == "wipe",
			Reinstall: c.flags == "reinstall",
		}
		chosen, install, err := plan.Decide(found)
		got := map[bool]string{true: "install ", false: "start "}[install] + chosen.Name
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func newDisk(t *testing.T) *os.File {
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	imagetest.Must(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func examine(t *testing.T, f *os.File, sector int64) installer.Survey {
	s, err := installer.Examine(drives.Drive{Size: size}, f, sector)
	imagetest.Must(t, err)
	return s
}

func TestADiskIsBlankUntilItsInstallIsWhole(t *testing.T) {
	kernel, root := imagetest.Parts(t)
	payload := fstest.MapFS{
		installer.LoaderFile: {Data: kernel},
		installer.KernelFile: {Data: kernel},
		installer.RootFile:   {Data: root},
	}
	plan := installer.Plan{ID: "this", Owner: seed.Owner{Image: []byte("ours")}, Seed: []byte("{}")}
	for _, sector := range []int64{512, 4096} {
		f := newDisk(t)
		imagetest.Must(t, f.Truncate(size), plan.Install(f, sector, payload, func(step string) {
			if content := examine(t, f, sector).Content; content != disk.Blank {
				t.Errorf("before %s, the disk %s", step, content)
			}
		}))
		s := examine(t, f, sector)
		if s.Content != disk.System || s.BootInfo == nil || s.BootInfo.InstallerImage != plan.ID {
			t.Errorf("with sectors of %d bytes, the result is %+v", sector, s)
		}
		// The first table is written last.
		_, err := f.WriteAt(make([]byte, sector), sector)
		imagetest.Must(t, err)
		if examine(t, f, sector).Content != disk.Blank {
			t.Error("a table that was cut short counts as data")
		}
		_, err = f.WriteAt([]byte("LUKS"), disk.Offset(disk.State))
		imagetest.Must(t, err)
		if examine(t, f, sector).Content != disk.System {
			t.Error("a node whose table is damaged does not count as one")
		}
	}
}

// A flaky disk fails one read.
type flaky struct {
	*os.File
	left int
}

func (f *flaky) ReadAt(data []byte, offset int64) (int, error) {
	f.left--
	if f.left == -1 {
		return 0, syscall.EIO
	}
	return f.File.ReadAt(data, offset)
}

func TestAnInstallerImageThatWasLeftInDoesNotReinstallAfterAFailedRead(t *testing.T) {
	file := &fstest.MapFile{Data: []byte("content")}
	payload := fstest.MapFS{installer.LoaderFile: file, installer.KernelFile: file, installer.RootFile: file}
	plan := installer.Plan{ID: "this", Owner: seed.Owner{Image: []byte("ours")}, Seed: []byte("{}"), Reinstall: true}
	f := newDisk(t)
	imagetest.Must(t, f.Truncate(size))
	imagetest.Must(t, plan.Install(f, 512, payload, func(string) {}))
	for step := 0; ; step++ {
		device := &flaky{f, step}
		s, _ := installer.Examine(drives.Drive{Size: size}, device, 512) // the installer shows the error, and goes on
		if _, install, _ := plan.Decide([]installer.Survey{s}); install {
			t.Fatalf("it reinstalls when read %d fails", step)
		}
		if device.left >= 0 {
			return
		}
	}
}

func TestInstallerImagesAreKnownAsSuchAlsoOnALargerStick(t *testing.T) {
	kernel, root := imagetest.Parts(t)
	built := newDisk(t)
	original := installerimage.Image{
		Loader:    imagetest.Program(t),
		Kernel:    kernel,
		Root:      root,
		Installer: []byte("installer"),
	}
	imagetest.Must(t, original.Write(built))
	image, err := installerimage.Read(built)
	imagetest.Must(t, err)
	program, err := image.Program(installer.Plan{}, imagetest.Key(t))
	imagetest.Must(t, err)
	if !bytes.Contains(program, root) {
		t.Error("the program does not carry the root")
	}
	for name, write := range map[string]func(*os.File, []byte) error{
		"USB": installerimage.WriteUSB,
		"ISO": installerimage.WriteISO,
	} {
		f := newDisk(t)
		imagetest.Must(t, write(f, program), f.Truncate(size))
		if examine(t, f, 512).Content != disk.InstallerImage {
			t.Errorf("the %s installer image could be installed on", name)
		}
	}
	_, err = built.WriteAt([]byte("x"), disk.Offset(disk.SlotA))
	imagetest.Must(t, err)
	if _, err := installerimage.Read(built); err == nil || !strings.Contains(err.Error(), "does not match its hash") {
		t.Errorf("a damaged image: %v", err)
	}
}
