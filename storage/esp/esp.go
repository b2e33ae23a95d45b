// Package esp lays out the EFI system partition, which is FAT32.
//
//	EFI/BOOT/BOOTX64.EFI      systemd-boot
//	EFI/Linux/keelson-a.efi   the kernel image of slot A, and keelson-b.efi that of slot B
//	loader/loader.conf        which slot starts: see package slot
//	keelson-seed.json         the seed, until the node has its identity
//	keelson-nameplate.json    see package bootinfo
//	keelson-platform.json     see package platform
//	keelson-installer         only in a built image: the first program of an installer image
package esp

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
)

// These files belong to no slot.
const (
	Loader    = "EFI/BOOT/BOOTX64.EFI"
	Installer = "keelson-installer"
)

// A File is a path without a leading slash, and its content.
type File struct {
	Name string
	Data []byte
}

// A Region is where in a disk, or an image of one, a FAT filesystem is.
type Region struct {
	Disk                 fs.File
	Offset, Size, Sector int64
}

// Create makes a filesystem with the files.
func (r Region) Create(label string, files ...File) error {
	fat, err := fat32.Create(file.New(r.Disk, false), r.Size, r.Offset, r.Sector, label, true)
	if err != nil {
		return err
	}
	for _, entry := range files {
		if err := fat.Mkdir(path.Dir("/" + entry.Name)); err != nil {
			return err
		}
		w, err := fat.OpenFile("/"+entry.Name, os.O_CREATE|os.O_RDWR)
		if err != nil {
			return err
		}
		_, err = w.Write(entry.Data)
		if err := errors.Join(err, w.Close()); err != nil {
			return fmt.Errorf("write %s: %w", entry.Name, err)
		}
	}
	return nil
}

// Read returns a file, without mounting anything.
func (r Region) Read(name string) ([]byte, error) {
	fat, err := fat32.Read(file.New(r.Disk, true), r.Size, r.Offset, r.Sector)
	if err != nil {
		return nil, fmt.Errorf("read the EFI system partition: %w", err)
	}
	data, err := readWhole(fat, name)
	if err != nil {
		return nil, fmt.Errorf("read %s on the EFI system partition: %w", name, err)
	}
	return data, nil
}

// readWhole asks for exactly the file's size. With the FAT library, a larger read that begins inside a cluster returns
// bytes from beyond the file's end.
func readWhole(fat fs.FS, name string) ([]byte, error) {
	f, err := fat.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(f, data)
	return data, err
}
