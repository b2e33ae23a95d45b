package mirror

import (
	"os"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
)

// Open reads the half that is at a device file.
func Open(path string) (h Half, err error) {
	err = (&disk.Disk{Path: path}).Open(os.O_RDONLY, func(f *os.File, sector int64) error {
		// The kernel writes superblocks past the page cache.
		if err := unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
			return err
		}
		h, err = Read(f, sector)
		return err
	})
	h.Path = path
	return h, err
}

// Find returns the halves of one mirror that the machine has. A disk that cannot be read counts as missing.
func Find(mirror uuid.UUID) (halves []Half) {
	for _, drive := range drives.List() {
		if h, err := Open(drive.Path()); err == nil && h.Mirror() == mirror {
			halves = append(halves, h)
		}
	}
	return halves
}

// Choose makes this half the one that the next boot uses, whatever the others hold. It must not be in use.
func (h Half) Choose() error {
	err := (&disk.Disk{Path: h.Path}).Open(os.O_RDWR, func(f *os.File, _ int64) error { return h.GoAlone(f) })
	if err != nil {
		return err
	}
	if err := WitnessOf(h).Save(); err != nil {
		return err
	}
	return h.BootOption().Prefer()
}

// Expose returns the half's content as a disk that cannot be written. The module "loop" must be loaded.
func (h Half) Expose() (*disk.Disk, error) {
	half, err := os.Open(h.Path)
	if err != nil {
		return nil, err
	}
	defer half.Close()
	// Nothing else runs yet, so the first loop device is free.
	exposed := &disk.Disk{Path: "/dev/loop0"}
	loop, err := os.Open(exposed.Path)
	if err != nil {
		return nil, err
	}
	defer loop.Close()
	err = unix.IoctlLoopConfigure(int(loop.Fd()), &unix.LoopConfig{
		Fd:   uint32(half.Fd()),
		Size: uint32(h.Sector),
		Info: unix.LoopInfo64{
			Offset:    disk.ArrayOffset,
			Sizelimit: uint64(h.Size),
			Flags:     unix.LO_FLAGS_READ_ONLY | unix.LO_FLAGS_PARTSCAN,
		},
	})
	return exposed, os.NewSyscallError("set up a loop device", err)
}
