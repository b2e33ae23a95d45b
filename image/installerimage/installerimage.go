// Package installerimage reads and writes Keelson's disk image, and makes installer images from it.
//
// An installer image is one signed EFI program: the kernel image, with the installer, its plan and the files to install
// added to the initramfs. A USB image and an ISO only wrap that program, so all three behave alike.
package installerimage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
	"github.com/diskfs/go-diskfs/filesystem/iso9660"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/image/cpio"
	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/uki"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/esp"
	"github.com/keelson-os/keelson/storage/slot"
	"github.com/keelson-os/keelson/storage/verity"
)

// sector is the sector size of every image, whatever disk it is written to.
const sector = 512

// block is a CD's sector size.
const block = 2048

// seedLabel is the one that cloud-init's volumes have too.
const seedLabel = "cidata"

// An Image is the content of a built disk.
type Image struct {
	Loader, Kernel, Root, Installer []byte
	// Added are the files that somebody has put on its EFI system partition since, such as a seed.
	Added []esp.File
}

// Write writes a sparse disk whose slot A holds the root.
func (i Image) Write(f *os.File) error {
	if err := f.Truncate(disk.ImageSize); err != nil {
		return err
	}
	return i.fill(f, disk.ImageSize)
}

// fill writes the image to a blank disk of that size.
func (i Image) fill(f disk.Device, size int64) error {
	_, root, err := uki.Describe(bytes.NewReader(i.Kernel))
	if err != nil {
		return err
	}
	if err := disk.WriteImageTableFor(f, size, root.Hash[:]); err != nil {
		return err
	}
	if _, err := f.WriteAt(i.Root, disk.Offset(disk.SlotA)); err != nil {
		return err
	}
	more := append([]esp.File{{Name: esp.Installer, Data: i.Installer}}, i.Added...)
	return installer.WriteBoot(f, sector, i.Loader, i.Kernel, more...)
}

// NamedRoot returns the root that a disk image's kernel image names, without reading that root.
func NamedRoot(f *os.File) (verity.Root, error) {
	kernel, err := installer.Boot(f, sector).Read(slot.A.Kernel())
	if err != nil {
		return verity.Root{}, fmt.Errorf("%s is not a Keelson disk image: %w", f.Name(), err)
	}
	_, root, err := uki.Describe(bytes.NewReader(kernel))
	return root, err
}

// Read is the inverse of [Image.Write], and checks the root against its hash.
func Read(f *os.File) (Image, error) {
	if err := disk.CheckImage(f); err != nil {
		return Image{}, fmt.Errorf("%s is not a Keelson disk image: %w", f.Name(), err)
	}
	i, err := readBootFiles(installer.Boot(f, sector))
	if err != nil {
		return Image{}, err
	}
	_, root, err := uki.Describe(bytes.NewReader(i.Kernel))
	if err != nil {
		return Image{}, err
	}
	i.Root = make([]byte, min(root.Size(), slot.MaxRoot))
	if _, err := f.ReadAt(i.Root, disk.Offset(disk.SlotA)); err != nil {
		return Image{}, err
	}
	if !root.Is(i.Root) {
		return Image{}, fmt.Errorf("%s is damaged: its root does not match its hash", f.Name())
	}
	return i, nil
}

// readBootFiles returns an image that lacks only its root.
func readBootFiles(boot esp.Region) (Image, error) {
	loader, err := boot.Read(esp.Loader)
	if err != nil {
		return Image{}, err
	}
	kernel, err := boot.Read(slot.A.Kernel())
	if err != nil {
		return Image{}, err
	}
	program, err := boot.Read(esp.Installer)
	if err != nil {
		return Image{}, err
	}
	added, err := addedFiles(boot)
	if err != nil {
		return Image{}, err
	}
	return Image{Loader: loader, Kernel: kernel, Installer: program, Added: added}, nil
}

// addedFiles returns the files that a build does not write.
func addedFiles(boot esp.Region) (files []esp.File, err error) {
	fat, err := fat32.Read(file.New(boot.Disk, true), boot.Size, boot.Offset, boot.Sector)
	if err != nil {
		return nil, err
	}
	built := []string{esp.Loader, esp.Installer, slot.A.Kernel(), slot.ChoiceFile}
	err = fs.WalkDir(fat, ".", func(name string, entry fs.DirEntry, err error) error {
		isBuilt := slices.ContainsFunc(built, func(other string) bool { return strings.EqualFold(other, name) })
		if err != nil || entry.IsDir() || isBuilt {
			return err
		}
		data, err := boot.Read(name)
		files = append(files, esp.File{Name: name, Data: data})
		return err
	})
	return files, err
}

// Signed returns the image with its boot files signed.
func (i Image) Signed(key signing.Key) (Image, error) {
	loader, err := key.Sign(i.Loader)
	if err != nil {
		return Image{}, err
	}
	kernel, err := uki.Sign(i.Kernel, key)
	if err != nil {
		return Image{}, err
	}
	i.Loader, i.Kernel = loader, kernel
	return i, nil
}

// Program returns the EFI program that carries out a plan.
func (i Image) Program(plan installer.Plan, key signing.Key) ([]byte, error) {
	stub, sections, err := uki.Split(i.Kernel)
	if err != nil {
		return nil, err
	}
	signed, err := i.Signed(key)
	if err != nil {
		return nil, err
	}
	encodedPlan, err := plan.Encode()
	if err != nil {
		return nil, err
	}
	for n, s := range sections {
		if s.Name == uki.Initramfs {
			sections[n].Data = slices.Concat(s.Data, signed.payload(encodedPlan))
		}
	}
	program, err := uki.Build(stub, sections...)
	if err != nil {
		return nil, err
	}
	return key.Sign(program)
}

// payload returns the archive that follows the initramfs. Its init takes the place of the usual one.
func (i Image) payload(plan []byte) []byte {
	carried := func(name string, data []byte) cpio.Entry {
		return cpio.Entry{Name: path.Join(installer.Payload, name), Mode: 0o600, Data: data}
	}
	return cpio.Archive(
		cpio.Entry{Name: "init", Mode: 0o755, Data: i.Installer},
		cpio.Entry{Name: installer.Payload, Mode: fs.ModeDir | 0o700},
		carried(installer.LoaderFile, i.Loader),
		carried(installer.KernelFile, i.Kernel),
		carried(installer.RootFile, i.Root),
		// The plan comes last, so that a machine which runs out of memory installs nothing.
		carried(installer.PlanFile, plan),
	)
}

// fatSize is above 260 MiB, below which FAT32 has clusters of one sector and firmware reads it slowly.
func fatSize(program []byte) int64 { return max(264, int64(len(program))>>20+16) << 20 }

// WriteUSB writes a disk that starts the program.
func WriteUSB(f *os.File, program []byte) error {
	if err := disk.WriteInstallerTable(f, fatSize(program)); err != nil {
		return err
	}
	return writeFAT(f, disk.Offset(disk.ESP), program)
}

// writeFAT writes a filesystem from which firmware starts the program.
func writeFAT(f *os.File, offset int64, program []byte) error {
	files, err := bootFiles(program)
	if err != nil {
		return err
	}
	region := esp.Region{Disk: f, Offset: offset, Size: fatSize(program), Sector: sector}
	return region.Create("INSTALLER", files...)
}

// WriteISO writes a CD that starts the program. It does so from a USB stick too.
func WriteISO(f *os.File, program []byte) error {
	const boot = "efi.img"
	options := iso9660.FinalizeOptions{VolumeIdentifier: disk.InstallerImageLabel, ElTorito: &iso9660.ElTorito{
		Entries: []*iso9660.ElToritoEntry{
			{Platform: iso9660.EFI, Emulation: iso9660.NoEmulation, BootFile: "/" + boot},
		},
	}}
	err := writeCD(f, options, boot, func(inner *os.File) error {
		if err := inner.Truncate(fatSize(program)); err != nil {
			return err
		}
		return writeFAT(inner, 0, program)
	})
	if err != nil {
		return err
	}
	return makeHybrid(f, boot)
}

// WriteSeed writes a CD, labelled cidata, that holds only a seed.
func WriteSeed(f *os.File, encoded []byte) error {
	return writeCD(f, iso9660.FinalizeOptions{VolumeIdentifier: seedLabel}, seed.FileName, func(inner *os.File) error {
		_, err := inner.Write(encoded)
		return err
	})
}

// writeCD writes a CD that holds a single file.
func writeCD(f *os.File, options iso9660.FinalizeOptions, name string, fill func(*os.File) error) error {
	dir, err := os.MkdirTemp(filepath.Dir(f.Name()), ".keelson-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	inner, err := os.Create(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	if err := errors.Join(fill(inner), inner.Close()); err != nil {
		return err
	}
	cd, err := iso9660.Create(file.New(f, false), 0, 0, block, dir)
	if err != nil {
		return err
	}
	options.RockRidge = true
	if err := cd.Finalize(options); err != nil {
		return err
	}
	// Linux reads ahead, past the last file, and takes a short disc for a damaged one.
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return f.Truncate((info.Size()/block + 150) * block)
}
