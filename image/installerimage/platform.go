package installerimage

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/image/diskformat"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/esp"
)

// PlatformDiskGiB is the size of a platform's disk. It is the least that a node runs on, so a machine boots even if
// nobody has given its disk a size.
const PlatformDiskGiB = (disk.MinSize + 1<<30 - 1) >> 30

// A PlatformFormat is the kind of file that a platform imports.
type PlatformFormat struct {
	// Name completes "the file is".
	Name string
	// Ending is what such a file's name usually ends in.
	Ending string
	write  func(*diskformat.Disk, *os.File) error
}

// FormatFor returns the format that a platform imports.
func FormatFor(p config.Platform) (PlatformFormat, error) {
	switch p {
	case config.GCP:
		return PlatformFormat{"a gzipped tar of disk.raw", ".tar.gz", (*diskformat.Disk).WriteTarGzip}, nil
	case config.Azure:
		return PlatformFormat{"a fixed VHD", ".vhd", (*diskformat.Disk).WriteVHD}, nil
	case config.AWS:
		return PlatformFormat{"a raw disk", ".raw", (*diskformat.Disk).WriteRaw}, nil
	case config.Hetzner:
		return PlatformFormat{"a gzipped raw disk", ".raw.gz", (*diskformat.Disk).WriteGzip}, nil
	case config.OpenStack, config.NoCloud:
		return PlatformFormat{"a qcow2 disk", ".qcow2", (*diskformat.Disk).WriteQCOW2}, nil
	}
	return PlatformFormat{}, fmt.Errorf("%q is not a platform that imports a disk", p)
}

// WriteAs writes the image as a platform's disk.
func (i Image) WriteAs(f *os.File, format PlatformFormat) error {
	d := diskformat.New(PlatformDiskGiB)
	if err := i.fill(d, d.Size()); err != nil {
		return err
	}
	return format.write(d, f)
}

// HasSeed reports whether somebody has put a seed on the image.
func (i Image) HasSeed() bool {
	return slices.ContainsFunc(i.Added, func(f esp.File) bool { return strings.EqualFold(f.Name, seed.FileName) })
}

// IsUnusedPlatformDisk reports whether a file is a platform's disk that no node has run from. A qcow2 file never
// counts, since it may be the backing file of machines' disks.
func IsUnusedPlatformDisk(f *os.File) bool {
	head, err := diskformat.Head(f)
	if err != nil {
		return false
	}
	d := diskformat.New(PlatformDiskGiB)
	_, err = d.WriteAt(head, 0)
	return err == nil && disk.IsUnusedImage(d)
}
