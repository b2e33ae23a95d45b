package installer_test

import (
	"bytes"
	"io"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/storage/bootinfo"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
	"github.com/keelson-os/keelson/storage/mirror"
	"github.com/keelson-os/keelson/storage/slot"
)

func TestWhichDisksAreMirrored(t *testing.T) {
	ours := seed.Owner{Image: []byte("ours")}
	this := &bootinfo.Info{Owner: ours, InstallerImage: "this"}
	all := map[string]installer.Survey{
		"data":    {Content: disk.Foreign},
		"stick":   {Content: disk.InstallerImage},
		"bulk":    {Content: disk.Taken},
		"failing": {Content: disk.Unreadable},
		"4k":      {Sector: 4096},
		"fresh":   {Content: disk.System, BootInfo: this, NeverRan: true},
		"twin":    {Content: disk.System, BootInfo: this, NeverRan: true},
		"used":    {Content: disk.System, BootInfo: this},
	}
	for _, c := range []struct{ disks, flags, first, second, want string }{
		{"stick a small bulk b", "", "", "", "install a b"},
		{"a", "", "", "", "and there are 0, so none was touched"},
		{"a b c", "", "", "", "and there are 3, so none was touched"},
		{"a b c", "", "c", "a", "install a c"},
		{"a b", "", "", "a", "install a b"},
		{"a b c", "", "", "a", "and there are 2"},
		{"a data", "", "", "", "holds data, and was not touched"},
		{"a data", "wipe", "", "", "install a data"},
		{"a failing", "wipe", "", "", "cannot be read, and was not touched"},
		{"a bulk", "reinstall", "a", "", "and there are 0"},
		{"a bulk", "reinstall", "a", "bulk", "install a bulk"},
		{"a 4k", "", "", "", "cannot mirror each other"},
		{"fresh b", "", "", "", "install fresh b"},
		{"fresh twin", "reinstall", "", "", "start fresh"},
		{"used b", "reinstall", "", "", "start used"},
		{"fresh used", "reinstall", "", "", "start"},
	} {
		var found []installer.Survey
		for name := range strings.FieldsSeq(c.disks) {
			s := all[name]
			s.Drive = drives.Drive{Name: name, Serial: name, Size: size}
			if name == "small" {
				s.Size = mirror.MinSize - 1
			}
			found = append(found, s)
		}
		plan := installer.Plan{
			ID:        "this",
			Owner:     ours,
			Disk:      config.DiskMatch{Serial: c.first},
			Mirror:    &config.DiskMatch{Serial: c.second},
			Wipe:      c.flags == "wipe",
			Reinstall: c.flags == "reinstall",
		}
		chosen, install, err := plan.Targets(found)
		got := map[bool]string{true: "install", false: "start"}[install]
		for _, d := range chosen {
			got += " " + d.Name
		}
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestEachHalfOfANewMirrorHasTheWholeSystem(t *testing.T) {
	kernel, root := imagetest.Parts(t)
	payload := fstest.MapFS{
		installer.LoaderFile: {Data: kernel},
		installer.KernelFile: {Data: kernel},
		installer.RootFile:   {Data: root},
	}
	plan := installer.Plan{ID: "this", Owner: seed.Owner{Image: []byte("ours")}, Seed: []byte("{}")}
	for _, sector := range []int64{512, 4096} {
		both := []*os.File{newDisk(t), newDisk(t)}
		imagetest.Must(t, both[0].Truncate(2*size), both[1].Truncate(mirror.MinSize))
		imagetest.Must(t, plan.InstallMirror(both[0], both[1], sector, payload, func(step string) {
			for _, f := range both {
				if content := examine(t, f, sector).Content; content != disk.Blank {
					t.Errorf("before %s, a disk %s", step, content)
				}
			}
		}))
		var halves []mirror.Half
		for _, f := range both {
			half, err := mirror.Read(f, sector)
			imagetest.Must(t, err)
			half.Path = f.Name()
			halves = append(halves, half)
			content := disk.Array(half.Size, f)
			for _, view := range []disk.Device{f, content} {
				s, err := installer.Examine(drives.Drive{}, view, sector)
				got, readErr := installer.Boot(view, sector).Read(slot.A.Kernel())
				imagetest.Must(t, err, readErr)
				if s.Content != disk.System || s.BootInfo == nil || !bytes.Equal(got, kernel) {
					t.Errorf("with sectors of %d bytes, a half is %+v", sector, s)
				}
			}
			got, err := io.ReadAll(io.NewSectionReader(content, disk.Offset(disk.SlotA), int64(len(root))))
			if err != nil || !bytes.Equal(got, root) || !examine(t, f, sector).NeverRan {
				t.Errorf("a half lacks the root, or seems to have run: %v", err)
			}
		}
		if current := mirror.Judge(halves, mirror.Witness{}).In(mirror.Current); len(current) != 2 {
			t.Errorf("%d halves are current", len(current))
		}
	}
}

func TestAnOlderInstallerRefusesOnlyAPlanForAMirror(t *testing.T) {
	older := installer.PlanFormat
	older.Version = 1
	for _, second := range []*config.DiskMatch{nil, {}} {
		data, err := installer.Plan{Mirror: second}.Encode()
		imagetest.Must(t, err)
		plan, err := installer.PlanFormat.Decode(data)
		imagetest.Must(t, err)
		if _, err := older.Decode(data); (err == nil) != (second == nil) || (plan.Mirror == nil) != (second == nil) {
			t.Errorf("%s: %v", data, err)
		}
	}
}
