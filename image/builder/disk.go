package builder

import (
	"os"
	"strconv"

	"github.com/keelson-os/keelson/image/installerimage"
	"github.com/keelson-os/keelson/image/update"
)

func (b *Builder) writeDisk(kernel []byte, slot slotContent) error {
	t := b.newTree()
	image := installerimage.Image{
		Loader:    t.read(b.inDebian(bootFiles + "systemd-bootx64.efi")),
		Kernel:    kernel,
		Root:      slot.data,
		Installer: t.read(b.program("installer")),
	}
	if err := t.err(); err != nil {
		return err
	}
	// This is the only way to give go-diskfs its timestamps.
	if err := os.Setenv("SOURCE_DATE_EPOCH", strconv.FormatInt(b.Release.Built.Unix(), 10)); err != nil {
		return err
	}
	return b.replace(DiskFile, image.Write)
}

func (b *Builder) writeUpdate(kernel []byte, slot slotContent) error {
	return b.replace(UpdateFile, func(f *os.File) error {
		return update.Write(f, update.Header{Release: b.Release, Architecture: "amd64"}, kernel, slot.data, nil)
	})
}
