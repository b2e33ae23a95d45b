package installerimage

import (
	"fmt"
	"os"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/iso9660"

	"github.com/keelson-os/keelson/storage/disk"
)

// makeHybrid gives a CD a partition table in which its boot image is the EFI system partition. Some firmware looks
// for El Torito only on discs, and would not start a copy on a USB stick.
func makeHybrid(f *os.File, bootImage string) error {
	cd, err := iso9660.Read(file.New(f, true), 0, 0, block)
	if err != nil {
		return err
	}
	opened, err := cd.Open(bootImage)
	if err != nil {
		return err
	}
	defer opened.Close()
	image, ok := opened.(*iso9660.File)
	if !ok {
		return fmt.Errorf("%s is not a file of the CD", bootImage)
	}
	return disk.WriteHybridTable(f, int64(image.Location())*block, image.Size())
}
