// Package erofs unpacks the root filesystem of a Keelson image, without mounting it.
//
// It reads the part of EROFS (https://erofs.docs.kernel.org) that mkfs.erofs 1.5 to 1.8 writes with the options of
// the image build: blocks of 4 KiB, and directories, regular files and symbolic links whose data is flat or is
// compressed with LZ4. It refuses every other feature by name.
//
// A filesystem may hold 65,536 directory entries and 4 GiB of data, with paths and link targets of up to 1,023 bytes.
// One compressed extent may hold 16 MiB. These limits bound the time and memory that a hostile image can take.
// EROFS has no checksum of files' data, so the caller must verify the image to know that it is the right one.
package erofs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

const (
	maxEntries = 1 << 16
	maxData    = 4 << 30
	maxPath    = 1023
	maxExtent  = 16 << 20
)

const (
	blockBits = 12
	blockSize = 1 << blockBits

	superblockOffset = 1024
	magic            = 0xe0f5e1e2

	compatibleChecksum = 1 << 0

	featureZeroPadding = 1 << 0
	featureBigClusters = 1 << 1

	algorithmLZ4 = 1 << 0
)

// superblock is the start of struct erofs_super_block.
type superblock struct {
	Magic         uint32
	Checksum      uint32
	Compatible    uint32 // features that a reader may ignore
	BlockBits     uint8
	_             uint8
	Root          uint16
	_             [20]byte
	Blocks        uint32
	MetadataBlock uint32
	_             [36]byte
	Features      uint32
	Algorithms    uint16
}

type filesystem struct {
	superblock
	data []byte
}

func open(image []byte) (*filesystem, error) {
	if len(image) < blockSize {
		return nil, fmt.Errorf("%d bytes are too few for a filesystem", len(image))
	}
	var super superblock
	if _, err := binary.Decode(image[superblockOffset:], binary.LittleEndian, &super); err != nil {
		return nil, err
	}
	if super.Magic != magic {
		return nil, errors.New("there is no EROFS superblock")
	}
	if super.BlockBits != blockBits {
		return nil, unsupported(fmt.Sprintf("blocks of 2^%d bytes", super.BlockBits))
	}
	if super.Compatible&compatibleChecksum != 0 && super.Checksum != checksum(image) {
		return nil, errors.New("the superblock does not match its checksum")
	}
	if err := super.checkFeatures(); err != nil {
		return nil, err
	}
	size := int64(super.Blocks) * blockSize
	if size > int64(len(image)) {
		return nil, fmt.Errorf("the image ends after %d of its %d bytes", len(image), size)
	}
	return &filesystem{superblock: super, data: image[:size]}, nil
}

// checksum covers the first block from the superblock on, with zeros in its own place.
func checksum(image []byte) uint32 {
	covered := slices.Clone(image[superblockOffset:blockSize])
	clear(covered[4:8])
	return ^crc32.Checksum(covered, crc32.MakeTable(crc32.Castagnoli))
}

func (s superblock) checkFeatures() error {
	err := refuseFlags(s.Features&^(featureZeroPadding|featureBigClusters), "feature", map[uint32]string{
		1 << 2: "chunked files",
		1 << 3: "extra devices or a second compression algorithm",
		1 << 4: "compressed inline data",
		1 << 5: "fragments or deduplication",
		1 << 6: "prefixes of extended attributes",
		1 << 7: "48-bit block addresses",
		1 << 8: "compressed metadata",
	})
	if err != nil {
		return err
	}
	if s.Features&featureBigClusters == 0 {
		return nil // The field of the algorithms then has another meaning.
	}
	return refuseFlags(uint32(s.Algorithms&^algorithmLZ4), "compression algorithm", map[uint32]string{
		1 << 1: "LZMA compression",
		1 << 2: "DEFLATE compression",
		1 << 3: "Zstandard compression",
	})
}

// refuseFlags returns an error that names the lowest of the flags, if any is set.
func refuseFlags(flags uint32, kind string, names map[uint32]string) error {
	if flags == 0 {
		return nil
	}
	lowest := flags & -flags
	if name, ok := names[lowest]; ok {
		return unsupported(name)
	}
	return unsupported(fmt.Sprintf("%s %#x", kind, lowest))
}

func unsupported(feature string) error {
	return fmt.Errorf("%w: %s", errors.ErrUnsupported, feature)
}

// slice returns a part of the filesystem. Every address that the image gives is checked here.
func (f *filesystem) slice(offset, size int64) ([]byte, error) {
	if offset < 0 || size < 0 || size > int64(len(f.data))-offset {
		return nil, fmt.Errorf("%d bytes at offset %d lie outside the filesystem", size, offset)
	}
	return f.data[offset : offset+size], nil
}
