package erofs

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// A compressed file has an index, with one record for each logical cluster: 4 KiB of its uncompressed data. A record
// says whether an extent begins in that cluster and, if so, where. The extent lasts until the next one begins. It is
// stored in one block, unless the record after its first gives a number of blocks.

const (
	indexHeaderSize = 8

	// The flags of an index's header.
	indexLargePacks  = 1 << 0
	indexBigClusters = 1 << 1
	indexBigPlain    = 1 << 2

	// hasBlockCount says that the value of a continuing record is the extent's number of blocks.
	hasBlockCount = 1 << 11
)

// The kinds of record.
const (
	beginsPlain      = 0
	beginsCompressed = 1
	continues        = 2
	beginsSecond     = 3 // compressed with the file's second algorithm
)

type record struct {
	kind   uint16
	offset int64 // where in the cluster the extent begins
	block  int64 // where the extent that begins here is stored
	blocks int64 // the length in blocks of the extent that continues here, or zero
}

func newRecord(kind, value uint16) record {
	switch {
	case kind != continues:
		return record{kind: kind, offset: int64(value)}
	case value&hasBlockCount != 0:
		return record{kind: kind, blocks: int64(value &^ hasBlockCount)}
	default:
		return record{kind: kind} // The value is a distance, which only serves to seek.
	}
}

func (f *filesystem) compressedExtents(node inode) ([]extent, error) {
	records, err := f.index(node)
	if err != nil {
		return nil, err
	}
	if records[0].kind == continues || records[0].offset != 0 {
		return nil, errors.New("no extent begins at the start of the file")
	}
	var extents []extent
	for first := 0; first < len(records); {
		next := first + 1
		for next < len(records) && records[next].kind == continues {
			next++
		}
		start, end := int64(first)*blockSize+records[first].offset, node.size
		if next < len(records) {
			end = int64(next)*blockSize + records[next].offset
		}
		if start == node.size {
			break // This record only stands for the end of the file.
		}
		if records[first].offset >= blockSize || start >= end || end > node.size {
			return nil, fmt.Errorf("the extent from byte %d to %d does not fit its place in the file", start, end)
		}
		e, err := f.extent(records[first:next], end-start)
		if err != nil {
			return nil, err
		}
		extents = append(extents, e)
		first = next
	}
	return extents, nil
}

// extent finds the data that one extent's records describe.
func (f *filesystem) extent(records []record, size int64) (extent, error) {
	blocks := int64(1)
	if len(records) > 1 {
		blocks = records[1].blocks
	}
	if blocks == 0 {
		return extent{}, errors.New("an extent has no number of blocks")
	}
	if size > maxExtent {
		return extent{}, fmt.Errorf("an extent of %d bytes is over the limit of %d MiB", size, maxExtent>>20)
	}
	stored, err := f.slice(records[0].block*blockSize, blocks*blockSize)
	if err != nil {
		return extent{}, err
	}
	switch records[0].kind {
	case beginsCompressed:
		return extent{stored: stored, decompressed: int(size)}, nil
	case beginsSecond:
		return extent{}, unsupported("a second compression algorithm")
	}
	if size > int64(len(stored)) {
		return extent{}, fmt.Errorf("a plain extent of %d bytes is stored in only %d", size, len(stored))
	}
	return extent{stored: stored[:size]}, nil
}

// index returns the records of a compressed file that is not empty.
func (f *filesystem) index(node inode) ([]record, error) {
	if f.Features&featureZeroPadding == 0 {
		return nil, unsupported("compression without zero padding")
	}
	header, err := f.slice(node.end, indexHeaderSize)
	if err != nil {
		return nil, err
	}
	flags := uint32(binary.LittleEndian.Uint16(header[4:]))
	err = refuseFlags(flags&^(indexLargePacks|indexBigClusters|indexBigPlain), "index flag", map[uint32]string{
		1 << 3: "compressed inline data",
		1 << 4: "interlaced plain data",
		1 << 5: "fragments",
	})
	if err != nil {
		return nil, err
	}
	switch algorithm, clusterBits := header[6]&0xf, header[7]; {
	case algorithm != 0:
		return nil, unsupported("compression other than LZ4")
	case clusterBits != 0:
		return nil, unsupported("fragments, or logical clusters of more than one block")
	case flags&indexBigClusters == 0:
		return nil, unsupported("compression without big physical clusters")
	}
	offset, count := node.end+indexHeaderSize, int((node.size+blockSize-1)/blockSize)
	if node.layout == layoutFullIndex {
		return f.fullIndex(offset, count)
	}
	return f.compactIndex(offset, count, flags&indexLargePacks != 0)
}

// fullIndex reads records of eight bytes each.
func (f *filesystem) fullIndex(offset int64, count int) ([]record, error) {
	const padding, recordSize = 8, 8
	raw, err := f.slice(offset+padding, int64(count)*recordSize)
	if err != nil {
		return nil, err
	}
	records := make([]record, 0, count)
	for ; len(raw) > 0; raw = raw[recordSize:] {
		kind := binary.LittleEndian.Uint16(raw)
		if err := refuseFlags(uint32(kind&^3), "record flag", map[uint32]string{1 << 15: "deduplication"}); err != nil {
			return nil, err
		}
		if kind == continues {
			records = append(records, newRecord(kind, binary.LittleEndian.Uint16(raw[4:])))
			continue
		}
		r := newRecord(kind, binary.LittleEndian.Uint16(raw[2:]))
		r.block = int64(binary.LittleEndian.Uint32(raw[4:]))
		records = append(records, r)
	}
	return records, nil
}

// compactIndex reads packs of records. A small pack has 2 records in 8 bytes. A large one has 16 in 32 bytes, and is
// used wherever it would be aligned and full.
func (f *filesystem) compactIndex(offset int64, count int, largePacks bool) ([]record, error) {
	var records []record
	for len(records) < count {
		size, inPack := int64(8), 2
		if largePacks && offset%32 == 0 && count-len(records) >= 16 {
			size, inPack = 32, 16
		}
		pack, err := f.slice(offset, size)
		if err != nil {
			return nil, err
		}
		records = appendPack(records, pack, inPack)
		offset += size
	}
	return records[:count], nil
}

// appendPack decodes bit fields of a 12-bit value and a 2-bit kind, and the one block address that follows them. The
// extents are stored one after another from that address.
func appendPack(records []record, pack []byte, count int) []record {
	fields := len(pack) - 4
	block := int64(binary.LittleEndian.Uint32(pack[fields:]))
	for i := range count {
		bit := i * (fields * 8 / count)
		field := binary.LittleEndian.Uint32(pack[bit/8:]) >> (bit % 8)
		r := newRecord(uint16(field>>blockBits&3), uint16(field%blockSize))
		switch {
		case r.kind != continues:
			r.block = block
			block++
		case i == 0:
			// If this record has a number of blocks, the address is that of the extent which began just before.
			block += r.blocks
		case r.blocks > 0:
			block += r.blocks - 1
		}
		records = append(records, r)
	}
	return records
}
