// Package installer puts Keelson on a disk, from the files that an installer image carries.
//
// An installer image may be left in a machine and start again at every boot. So the installer first waits for all disks
// ([Watch]), reads each ([Examine]), and installs only if none holds a system that is to be kept ([Plan.Decide]).
package installer

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/storage/bootinfo"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
	"github.com/keelson-os/keelson/storage/esp"
	"github.com/keelson-os/keelson/storage/mirror"
	"github.com/keelson-os/keelson/storage/slot"
)

// An installer image's initramfs has these files, in the directory Payload.
const (
	Payload    = "medium"
	PlanFile   = "plan.json"
	LoaderFile = "loader.efi"
	KernelFile = "kernel.efi"
	RootFile   = "slot.img"
)

// A Plan is what an installer image is to do.
type Plan struct {
	// ID differs for each installer image that is made.
	ID   string           `json:"id"`
	Disk config.DiskMatch `json:"disk"`
	// Mirror picks a second disk, which is to mirror the first.
	Mirror *config.DiskMatch `json:"mirror,omitempty"`
	// Wipe allows overwriting data, unless it is a node that may belong to the same owner.
	// Reinstall allows overwriting that too.
	Wipe      bool              `json:"wipe,omitempty"`
	Reinstall bool              `json:"reinstall,omitempty"`
	Owner     seed.Owner        `json:"owner"`
	Seed      []byte            `json:"seed"`
	Enrolment []signing.Setting `json:"enrolment,omitempty"`
}

// PlanFormat is the format of PlanFile.
var PlanFormat = atomicfile.Format[Plan]{Name: "keelson-medium", Version: 2}

// A Survey is what was found on one disk.
type Survey struct {
	drives.Drive
	Sector  int64
	Content disk.Content
	// NeverRan says that it is a half of a mirror that was never started.
	NeverRan bool
	// BootInfo is nil unless the disk holds Keelson and its boot info can be read.
	BootInfo *bootinfo.Info
	// Others names the other systems that it has partitions of.
	Others []string
}

// Boot returns the EFI system partition of a system's disk, or of an image of one.
func Boot(f fs.File, sector int64) esp.Region {
	return esp.Region{Disk: f, Offset: disk.Offset(disk.ESP), Size: disk.ESPSize, Sector: sector}
}

// WriteBoot makes the EFI system partition anew, so that it starts slot A.
func WriteBoot(f fs.File, sector int64, loader, kernel []byte, more ...esp.File) error {
	files := []esp.File{
		{Name: esp.Loader, Data: loader},
		{Name: slot.A.Kernel(), Data: kernel},
		{Name: slot.ChoiceFile, Data: slot.Choice{Good: slot.A}.Encode()},
	}
	return Boot(f, sector).Create("KEELSON", append(files, more...)...)
}

// Examine reads a disk, and changes nothing. With an error, its content is [disk.Unreadable].
func Examine(d drives.Drive, f disk.Device, sector int64) (Survey, error) {
	content, err := disk.Examine(f, sector)
	s := Survey{Drive: d, Sector: sector, Content: content}
	if content == disk.Foreign {
		s.Others = otherSystems(f, sector)
	}
	if content != disk.System {
		return s, err
	}
	// A system without boot info may be anybody's, but a read that fails must not pass for a missing file.
	watched := &disk.Watched{Device: f}
	data, _ := Boot(watched, sector).Read(bootinfo.File)
	if watched.Err != nil {
		return Survey{Drive: d, Content: disk.Unreadable}, watched.Err
	}
	if half, err := mirror.Read(f, sector); err == nil {
		s.NeverRan = half.NeverRan()
	}
	if info, err := bootinfo.Format.Decode(data); err == nil {
		s.BootInfo = &info
	}
	return s, nil
}

// empty reports whether installing on the disk would destroy nothing.
func (s Survey) empty() bool { return s.Content == disk.Blank || s.wasReset() }

// namesDisk reports whether the match can mean only one disk, whichever others there are.
func (p Plan) namesDisk() bool { return p.Disk.Serial != "" || p.Disk.WWN != "" }

func (s Survey) wasReset() bool { return s.BootInfo != nil && s.BootInfo.Owner.Image == nil }

// keeps reports whether a disk holds a system that is to be started, and not overwritten.
func (p Plan) keeps(s Survey) bool {
	switch {
	case s.Content != disk.System || s.wasReset():
		return false
	case s.BootInfo != nil && s.BootInfo.InstallerImage == p.ID:
		return true
	case s.BootInfo == nil || sameOwner(s.BootInfo.Owner, p.Owner):
		return !p.Reinstall
	}
	return !p.Wipe && !p.Reinstall
}

// sameOwner reports whether the two have had an image key in common. Either may be from before a rotation.
func sameOwner(a, b seed.Owner) bool {
	return slices.ContainsFunc(a.Images(), func(key []byte) bool {
		return slices.ContainsFunc(b.Images(), func(other []byte) bool { return bytes.Equal(key, other) })
	})
}

// Decide returns the disk to start, and whether to install on it first.
func (p Plan) Decide(all []Survey) (chosen drives.Drive, install bool, err error) {
	if i := slices.IndexFunc(all, p.keeps); i >= 0 {
		return all[i].Drive, false, nil
	}
	var candidates []drives.Drive
	for _, s := range all {
		// A machine is reinstalled with its further disks in it, so one of those must be named to be taken.
		spared := s.Content == disk.InstallerImage || (s.Content == disk.Taken && !p.namesDisk())
		if !spared && s.Size >= disk.MinSize {
			candidates = append(candidates, s.Drive)
		}
	}
	chosen, err = drives.Pick(candidates, p.Disk)
	if err != nil {
		return chosen, false, fmt.Errorf("of the disks with %d MiB or more that are not a node's further disks, %w; "+
			"make an installer image with another --disk", disk.MinSize>>20, err)
	}
	if err := p.mayOverwrite(surveyOf(all, chosen), all); err != nil {
		return chosen, false, err
	}
	return chosen, true, nil
}

func surveyOf(all []Survey, d drives.Drive) Survey {
	return all[slices.IndexFunc(all, func(s Survey) bool { return s.Drive == d })]
}

func (p Plan) mayOverwrite(s Survey, all []Survey) error {
	unreadable := slices.IndexFunc(all, func(s Survey) bool { return s.Content == disk.Unreadable })
	var remedy string
	switch {
	case s.empty():
		return nil
	case s.Content == disk.Unreadable:
		remedy = "check it, and restart the machine"
	case s.Content == disk.Taken && !p.Reinstall:
		remedy = "make an installer image with --reinstall to destroy those"
	case !p.Wipe && !p.Reinstall:
		remedy = "make an installer image with --wipe to overwrite it"
	case unreadable >= 0 && !p.namesDisk():
		remedy = all[unreadable].Name + " cannot be read, and may hold the system, so name the disk with --disk serial="
	default:
		return nil
	}
	return fmt.Errorf("%s %s, and was not touched; %s", s.Drive, s.Holds(), remedy)
}

// Install overwrites a disk, and calls say before each step. The disk counts as blank until the last step makes it
// bootable, so after a power cut the installer begins again.
func (p Plan) Install(f *os.File, sector int64, payload fs.FS, say func(string)) error {
	files, err := p.open(payload)
	if err != nil {
		return err
	}
	defer files.root.Close()
	return runSteps(f, say, []step{
		{"clearing the disk", func() error { return disk.Clear(f) }},
		{"writing the root", func() error { return writeRoot(f, files.root) }},
		{"writing the boot files", func() error { return files.writeBoot(f, sector) }},
		{"writing the partition table", func() error { return disk.Install(f, sector) }},
	})
}

// systemFiles are what is installed.
type systemFiles struct {
	loader, kernel []byte
	identity       []esp.File
	root           fs.File
}

func (p Plan) open(payload fs.FS) (files systemFiles, err error) {
	if files.loader, err = fs.ReadFile(payload, LoaderFile); err != nil {
		return files, err
	}
	if files.kernel, err = fs.ReadFile(payload, KernelFile); err != nil {
		return files, err
	}
	if files.identity, err = p.identityFiles(); err != nil {
		return files, err
	}
	files.root, err = payload.Open(RootFile)
	return files, err
}

func (s systemFiles) writeBoot(f fs.File, sector int64) error {
	return WriteBoot(f, sector, s.loader, s.kernel, s.identity...)
}

type step struct {
	name string
	run  func() error
}

// runSteps has each step on the disk before it begins the next.
func runSteps(f disk.Device, say func(string), steps []step) error {
	for _, step := range steps {
		say(step.name)
		if err := step.run(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		if err := f.Sync(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}

// identityFiles returns the seed and the boot info, which tell the new system whose it is.
func (p Plan) identityFiles() ([]esp.File, error) {
	info := bootinfo.Info{InstallerImage: p.ID}
	info.SetOwner(p.Owner)
	encoded, err := bootinfo.Format.Encode(info)
	if err != nil {
		return nil, err
	}
	return []esp.File{{Name: seed.FileName, Data: p.Seed}, {Name: bootinfo.File, Data: encoded}}, nil
}

func writeRoot(f io.WriterAt, root io.Reader) error {
	// The wrapper hides a file's WriteTo, which would copy with a small buffer of its own.
	onlyReader := struct{ io.Reader }{root}
	_, err := io.CopyBuffer(io.NewOffsetWriter(f, disk.Offset(disk.SlotA)), onlyReader, make([]byte, 1<<20))
	return err
}
