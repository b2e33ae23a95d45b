package installerimage

import (
	"bytes"
	"debug/pe"
	"io"
	"os"
	"strings"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/iso9660"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/image/uki"
	"github.com/keelson-os/keelson/storage/disk"
)

// Is reports whether a file is an installer image or a seed, in any of the forms that this package writes.
func Is(f *os.File) bool {
	content, err := disk.Examine(f, sector)
	return (err == nil && content == disk.InstallerImage) || isSeed(f) || isProgram(f)
}

// IsUnusedImage reports whether a file is a disk image to which no first boot has added state and data.
func IsUnusedImage(f *os.File) bool { return disk.CheckImage(f) == nil && disk.IsUnusedImage(f) }

// isSeed looks at the files too, since another system's cloud-config has the same label.
func isSeed(f *os.File) bool {
	const labelAt = 16*block + 40
	label := make([]byte, len(seedLabel))
	if _, err := f.ReadAt(label, labelAt); err != nil || string(label) != seedLabel {
		return false
	}
	cd, err := iso9660.Read(file.New(f, true), 0, 0, block)
	if err != nil {
		return false
	}
	entries, err := cd.ReadDir(".")
	return err == nil && len(entries) == 1 && strings.EqualFold(entries[0].Name(), seed.FileName)
}

// isProgram tells an installer image from a plain kernel image by the plan at the end of its initramfs.
func isProgram(f *os.File) bool {
	program, err := pe.NewFile(f)
	if err != nil {
		return false
	}
	initramfs := program.Section(uki.Initramfs)
	if initramfs == nil {
		return false
	}
	const maxPlan = 4 * seed.MaxSize
	tail, err := io.ReadAll(io.NewSectionReader(initramfs, max(int64(initramfs.Size)-maxPlan, 0), maxPlan))
	return err == nil && bytes.Contains(tail, []byte(`{"format":"`+installer.PlanFormat.Name+`"`))
}
