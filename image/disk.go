package image

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat32"

	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/release"
	"github.com/keelson-os/keelson/storage/disk"
)

type namedFile struct {
	name string
	data []byte
}

// writeDisk writes a sparse disk whose slot A holds the root.
func (b *Builder) writeDisk(kernel []byte, slot slotContent) error {
	loader, err := os.ReadFile(b.inDebian(bootFiles + "systemd-bootx64.efi"))
	if err != nil {
		return err
	}
	return b.replace(DiskFile, func(f *os.File) error {
		if err := errors.Join(f.Truncate(disk.ImageSize), disk.WriteImageTable(f, slot.root.Hash[:])); err != nil {
			return err
		}
		if _, err := f.WriteAt(slot.data, disk.Offset(disk.SlotA)); err != nil {
			return err
		}
		return b.writeESP(f,
			namedFile{"/EFI/BOOT/BOOTX64.EFI", loader},
			namedFile{"/EFI/Linux/keelson-a.efi", kernel},
			namedFile{"/loader/loader.conf", []byte("timeout 0\neditor no\n")})
	})
}

func (b *Builder) writeESP(f *os.File, files ...namedFile) error {
	// This is the only way to give go-diskfs its timestamps.
	if err := os.Setenv("SOURCE_DATE_EPOCH", strconv.FormatInt(b.Release.Built.Unix(), 10)); err != nil {
		return err
	}
	esp, err := fat32.Create(file.New(f, false), disk.ESPSize, disk.Offset(disk.ESP), 512, "KEELSON", true)
	if err != nil {
		return err
	}
	for _, entry := range files {
		if err := esp.Mkdir(path.Dir(entry.name)); err != nil {
			return err
		}
		w, err := esp.OpenFile(entry.name, os.O_CREATE|os.O_RDWR)
		if err != nil {
			return err
		}
		_, err = w.Write(entry.data)
		if err := errors.Join(err, w.Close()); err != nil {
			return fmt.Errorf("write %s: %w", entry.name, err)
		}
	}
	return nil
}

// updateHeader is the first member of an update, which is a tar archive of
// update.json, kernel.efi and slot.img, in that order.
type updateHeader struct {
	release.Release
	Architecture string `json:"architecture"`
	// SHA256 holds the hash of each other member.
	SHA256 map[string]string `json:"sha256"`
}

var updateFormat = durable.Format[updateHeader]{Name: "keelson-update", Version: 1}

func (b *Builder) writeUpdate(kernel []byte, slot slotContent) error {
	members := []namedFile{{"kernel.efi", kernel}, {"slot.img", slot.data}}
	header := updateHeader{b.Release, "amd64", map[string]string{}}
	for _, m := range members {
		header.SHA256[m.name] = fmt.Sprintf("%x", sha256.Sum256(m.data))
	}
	encoded, err := updateFormat.Encode(header)
	if err != nil {
		return err
	}
	return b.replace(UpdateFile, func(f *os.File) error {
		w := tar.NewWriter(f)
		for _, m := range append([]namedFile{{"update.json", encoded}}, members...) {
			if err := w.WriteHeader(&tar.Header{Name: m.name, Mode: 0o644, Size: int64(len(m.data)), ModTime: b.Release.Built}); err != nil {
				return err
			}
			if _, err := w.Write(m.data); err != nil {
				return err
			}
		}
		return w.Close()
	})
}
