package diskformat

import (
	"encoding/binary"
	"math"
	"os"
	"time"

	"github.com/google/uuid"
)

// A vhdFooter is the hard disk footer of Microsoft's Virtual Hard Disk Image Format Specification. It is big-endian.
type vhdFooter struct {
	Cookie            [8]byte
	Features, Version uint32
	DataOffset        uint64
	// Created is in seconds since the year 2000.
	Created                   uint32
	Creator                   [4]byte
	CreatorVersion            uint32
	CreatorHost               [4]byte
	OriginalSize, CurrentSize int64
	Cylinders                 uint16
	Heads, SectorsPerTrack    uint8
	Type, Checksum            uint32
	ID                        uuid.UUID
	_                         [428]byte
}

// WriteVHD writes a fixed VHD, which is the raw disk and a footer.
func (d *Disk) WriteVHD(f *os.File) error {
	if err := d.WriteRaw(f); err != nil {
		return err
	}
	const alwaysSet, version1, fixed = 2, 1 << 16, 2
	footer := vhdFooter{
		Cookie:         [8]byte([]byte("conectix")),
		Features:       alwaysSet,
		Version:        version1,
		DataOffset:     math.MaxUint64, // a fixed disk has no further header
		Created:        uint32(time.Since(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).Seconds()),
		Creator:        [4]byte([]byte("keel")),
		CreatorVersion: version1,
		CreatorHost:    [4]byte([]byte("Wi2k")),
		OriginalSize:   d.Size(),
		CurrentSize:    d.Size(),
		// Azure goes by the size. A reader that goes by the geometry would cut off the second partition table, unless
		// the geometry is this, the largest, which sends it to the size too.
		Cylinders:       65535,
		Heads:           16,
		SectorsPerTrack: 255,
		Type:            fixed,
		ID:              uuid.New(),
	}
	encoded, err := binary.Append(nil, binary.BigEndian, footer)
	if err != nil {
		return err
	}
	for _, b := range encoded {
		footer.Checksum += uint32(b)
	}
	footer.Checksum = ^footer.Checksum
	return writeBigEndian(f, d.Size(), footer)
}
