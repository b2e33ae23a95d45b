package mirror

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/google/uuid"

	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/esp"
)

const mib = 1 << 20

// MinSize is the smallest disk that can be a half.
const MinSize = disk.MinSize + disk.HalfOverhead

// A Half is one disk of a mirror, as it was when it was read.
type Half struct {
	// Path is the disk's device file.
	Path string
	// Size is that of the mirror's content, and Sector that of the disk's sectors.
	Size, Sector int64

	boot efi.Option
	sb   superblock
}

// Read returns [disk.ErrNotHalf] for any other disk. A half whose superblock is damaged belongs to no mirror.
func Read(f disk.Device, sector int64) (Half, error) {
	partition, size, err := disk.ReadHalfTable(f, sector)
	if err != nil {
		return Half{}, err
	}
	guid, err := uuid.Parse(partition.GUID)
	if err != nil {
		return Half{}, err
	}
	h := Half{Size: size, Sector: sector, boot: efi.Option{
		File:   "/" + esp.Loader,
		Number: disk.ESP,
		Start:  partition.Start,
		Size:   partition.End - partition.Start + 1,
		GUID:   guid,
	}}
	block := make([]byte, superblockSize)
	if _, err := f.ReadAt(block, disk.MemberOffset+superblockAt); err == nil { // a bad sector is damage like any other
		h.sb = decodeSuperblock(block, size)
	}
	return h, nil
}

// Mirror identifies the mirror that the half belongs to.
func (h Half) Mirror() uuid.UUID { return h.sb.Array }

// ID identifies the half. A disk gets a new one whenever it joins a mirror.
func (h Half) ID() uuid.UUID { return h.sb.Device }

// NeverRan reports whether the half is as the installer wrote it.
func (h Half) NeverRan() bool { return h.sb.whole() && h.sb.Events == 0 }

// BootOption returns the half's entry for the firmware's menu. It replaces that of the disk which had its slot before.
func (h Half) BootOption() efi.Option {
	option := h.boot
	option.Title = "Keelson"
	if h.sb.lists(h.sb.Number) && h.sb.roles[h.sb.Number] == 1 {
		option.Title = "Keelson, second disk"
	}
	return option
}

// SizeFor returns the size of the content for disks of which the smallest has that size. It leaves half a percent
// unused, since disks that are sold as equal are not, and a replacement must not be too small by a few sectors.
func SizeFor(smallest int64) int64 {
	return max(disk.MinSize, (smallest-smallest/200-disk.HalfOverhead)/mib*mib)
}

// Create writes the superblocks of a new mirror, whose halves must have had the same writes. They lack their tables.
func Create(size int64, first, second io.WriterAt) error {
	array := uuid.New()
	for number, f := range []io.WriterAt{first, second} {
		sb := newSuperblock(array, size, []uint16{0, 1})
		sb.Number = uint32(number)
		if err := sb.writeFirst(f); err != nil {
			return err
		}
	}
	return nil
}

// CheckPartner returns an error unless a disk of that size, with such sectors, can join the half's mirror.
func (h Half) CheckPartner(size, sector int64) error {
	switch needed := h.Size + disk.HalfOverhead; {
	case size < needed:
		return fmt.Errorf("it has %d MiB, and this mirror needs %d MiB", size/mib, needed/mib)
	case sector != h.Sector:
		return fmt.Errorf("its sectors have %d bytes, and those of the mirror have %d", sector, h.Sector)
	case !h.sb.whole():
		return errors.New("the superblock of the half that is left is damaged")
	case len(h.sb.roles) >= maxNumbers:
		return fmt.Errorf("the mirror has had %d disks, which is the limit", maxNumbers)
	}
	return nil
}

// MakePartner overwrites a disk, so that the kernel can rebuild the half's mirror on it. The disk is blank until the
// last write.
func (h Half) MakePartner(f disk.Device, sector int64) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if err := h.CheckPartner(size, sector); err != nil {
		return fmt.Errorf("it was not touched: %w", err)
	}
	if err := disk.Clear(f); err != nil {
		return err
	}
	boot := esp.Region{Disk: f, Offset: disk.Offset(disk.ESP), Size: disk.ESPSize, Sector: sector}
	if err := boot.Create("KEELSON"); err != nil {
		return err
	}
	// The kernel lengthens a list of roles for a higher number and never shortens it, so this number is a new one.
	sb := newSuperblock(h.sb.Array, h.Size, slices.Repeat([]uint16{spare}, len(h.sb.roles)+1))
	sb.Created = h.sb.Created
	if err := sb.writeFirst(f); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if err := disk.WriteHalfTable(f, sector, h.Size); err != nil {
		return err
	}
	return f.Sync()
}

// GoAlone strikes every other half from the list of this one, which f is, as the kernel does when it runs on one.
// The half then no longer counts as stale beside them. It must not be in use.
func (h Half) GoAlone(f disk.Device) error {
	if !h.sb.whole() {
		return errors.New("it does not hold a whole copy of the system")
	}
	// The others may have been rebuilt on further disks since, whose numbers this half must not give out again.
	const skipped = 16
	sb := h.sb
	sb.roles = slices.Repeat([]uint16{spare}, min(len(sb.roles)+skipped, maxNumbers))
	sb.roles[sb.Number] = h.sb.roles[sb.Number]
	return sb.write(f)
}

// restartRebuild forgets how far the rebuild on this half, which f is, has got.
func (h Half) restartRebuild(f disk.Device) error {
	sb := h.sb
	sb.RecoveryOffset = 0
	return sb.write(f)
}
