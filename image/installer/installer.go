// Package installer puts Keelson on a disk, from the files that a medium carries.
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
	"github.com/keelson-os/keelson/storage/slot"
)

// A medium's initramfs has these files, in the folder Payload.
const (
	Payload    = "medium"
	PlanFile   = "plan.json"
	LoaderFile = "loader.efi"
	KernelFile = "kernel.efi"
	RootFile   = "slot.img"
)

// A Plan is what a medium is to do.
type Plan struct {
	// ID differs for each medium that is made.
	ID   string           `json:"id"`
	Disk config.DiskMatch `json:"disk"`
	// Wipe allows overwriting data, but for a node that is not known to have another owner. Reinstall allows that too.
	Wipe      bool              `json:"wipe,omitempty"`
	Reinstall bool              `json:"reinstall,omitempty"`
	Owner     seed.Owner        `json:"owner"`
	Seed      []byte            `json:"seed"`
	Enrolment []signing.Setting `json:"enrolment,omitempty"`
}

// PlanFormat is the format of PlanFile.
var PlanFormat = atomicfile.Format[Plan]{Name: "keelson-medium", Version: 1}

// A Survey is what was found on one disk.
type Survey struct {
	drives.Drive
	Content disk.Content
	// Info is nil unless the disk holds Keelson, and has one.
	BootInfo *bootinfo.Info
}

// Boot returns the EFI system partition of a system's disk, or of an image of one.
func Boot(f fs.File, sector int64) esp.Region {
	return esp.Region{Disk: f, Offset: disk.Offset(disk.ESP), Size: disk.ESPSize, Sector: sector}
}

// WriteBoot makes that partition anew, so that it starts slot A.
func WriteBoot(f *os.File, sector int64, loader, kernel []byte, more ...esp.File) error {
	files := []esp.File{
		{Name: esp.Loader, Data: loader},
		{Name: slot.A.Kernel(), Data: kernel},
		{Name: slot.ChoiceFile, Data: slot.Choice{Good: slot.A}.Encode()},
	}
	return Boot(f, sector).Create("KEELSON", append(files, more...)...)
}

// Examine reads a disk, and changes nothing. With an error, its content is [disk.Unreadable].
func Examine(d drives.Drive, f disk.Device, sector int64) (s Survey, err error) {
	s.Drive = d
	if s.Content, err = disk.Examine(f, sector); s.Content != disk.System {
		return s, err
	}
	watched := &disk.Watched{Device: f}
	data, _ := Boot(watched, sector).Read(bootinfo.File) // without one, it may be anybody's
	if watched.Err != nil {
		return Survey{Drive: d, Content: disk.Unreadable}, watched.Err
	}
	if plate, err := bootinfo.Format.Decode(data); err == nil {
		s.BootInfo = &plate
	}
	return s, nil
}

// empty reports whether installing on the disk would destroy nothing.
func (s Survey) empty() bool { return s.Content == disk.Blank || s.wasReset() }

// namesDisk reports whether the match can mean only one disk, whichever others there are.
func (p Plan) namesDisk() bool { return p.Disk.Serial != "" || p.Disk.WWN != "" }

func (s Survey) wasReset() bool { return s.BootInfo != nil && s.BootInfo.Owner.Image == nil }

// keeps reports whether a disk holds a system that this medium is to start.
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
		// A machine is reinstalled with its further disks in it.
		if s.Content != disk.InstallerImage && s.Size >= disk.MinSize && (s.Content != disk.Taken || p.namesDisk()) {
			candidates = append(candidates, s.Drive)
		}
	}
	if chosen, err = drives.Pick(candidates, p.Disk); err != nil {
		return chosen, false, fmt.Errorf("of the disks with %d MiB or more that are not a node's further disks, %w; "+
			"make a medium with another --disk", disk.MinSize>>20, err)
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
		remedy = "make a medium with --reinstall to destroy those"
	case !p.Wipe && !p.Reinstall:
		remedy = "make a medium with --wipe to overwrite it"
	case unreadable >= 0 && !p.namesDisk():
		remedy = all[unreadable].Name + " cannot be read, and may hold the system, so name the disk with --disk serial="
	default:
		return nil
	}
	return fmt.Errorf("%s %s, and was not touched; %s", s.Drive, s.Content, remedy)
}

// Install overwrites a disk. It is blank until the last step makes it bootable, so after a power cut the medium begins again.
func (p Plan) Install(f *os.File, sector int64, payload fs.FS, say func(string)) error {
	loader, err := fs.ReadFile(payload, LoaderFile)
	if err != nil {
		return err
	}
	kernel, err := fs.ReadFile(payload, KernelFile)
	if err != nil {
		return err
	}
	owned := bootinfo.Info{InstallerImage: p.ID}
	owned.SetOwner(p.Owner)
	plate, err := bootinfo.Format.Encode(owned)
	if err != nil {
		return err
	}
	root, err := payload.Open(RootFile)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"clearing the disk", func() error { return disk.Clear(f) }},
		{"writing the root", func() error {
			_, err := io.CopyBuffer(io.NewOffsetWriter(f, disk.Offset(disk.SlotA)), struct{ io.Reader }{root}, make([]byte, 1<<20))
			return err
		}},
		{"writing the boot files", func() error {
			return WriteBoot(f, sector, loader, kernel, esp.File{Name: seed.FileName, Data: p.Seed}, esp.File{Name: bootinfo.File, Data: plate})
		}},
		{"writing the partition table", func() error { return disk.Install(f, sector) }},
	} {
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
