package packs

import (
	"cmp"
	"encoding/binary"
	"io"
	"slices"
)

const (
	// A block is closed once it has blockTarget bytes. Larger ones compress better, but a piece costs its whole block
	// to read.
	blockTarget = 128 << 10
	maxBlock    = blockTarget + MaxPiece

	// A pack is closed early at these limits, which bound the memory for its list of pieces, and for reading it.
	maxPlain  = 32 << 20
	maxPieces = 32 << 10
	maxBlocks = maxPlain/blockTarget + 1

	// maxStored leaves room in a pack for its table, and for age's header and tags.
	maxStored = MaxSize - 16<<10

	packMagic   = "keelson-pack"
	packVersion = 1
	rowSize     = 3 * 4
	footerSize  = 8 + 4 + len(packMagic) + 1
)

// A block is a row of a pack's table.
type block struct {
	// start and size are in the terms of [Ref.Offset].
	start, size int64
	// at and stored say where the block is in the decrypted pack.
	at, stored int64
}

// appendTable adds a pack's table and footer to b. The blocks are in the order in which they were written.
func appendTable(b []byte, serial uint64, blocks []block) []byte {
	for _, row := range blocks {
		b = binary.BigEndian.AppendUint32(b, uint32(row.start))
		b = binary.BigEndian.AppendUint32(b, uint32(row.size))
		b = binary.BigEndian.AppendUint32(b, uint32(row.stored))
	}
	b = binary.BigEndian.AppendUint64(b, serial)
	b = binary.BigEndian.AppendUint32(b, uint32(len(blocks)))
	return append(append(b, packMagic...), packVersion)
}

// readTable returns the blocks of a decrypted pack, in the order of their pieces.
func readTable(pack io.ReaderAt, size int64, serial uint64) ([]block, error) {
	end := make([]byte, min(size, int64(maxBlocks*rowSize+footerSize)))
	if n, _ := pack.ReadAt(end, size-int64(len(end))); n < max(len(end), footerSize) {
		return nil, ErrDamaged
	}
	rows, footer := end[:len(end)-footerSize], end[len(end)-footerSize:]
	if string(footer[12:footerSize-1]) != packMagic {
		return nil, ErrDamaged
	}
	if footer[footerSize-1] > packVersion {
		return nil, ErrNewer
	}
	count := int(binary.BigEndian.Uint32(footer[8:]))
	if binary.BigEndian.Uint64(footer) != serial || count > len(rows)/rowSize {
		return nil, ErrDamaged
	}
	blocks := make([]block, 0, count)
	var at int64
	for row := range slices.Chunk(rows[len(rows)-count*rowSize:], rowSize) {
		b := block{
			start:  int64(binary.BigEndian.Uint32(row)),
			size:   int64(binary.BigEndian.Uint32(row[4:])),
			at:     at,
			stored: int64(binary.BigEndian.Uint32(row[8:])),
		}
		if b.stored == 0 || b.stored > b.size || b.size > maxBlock {
			return nil, ErrDamaged
		}
		blocks = append(blocks, b)
		at += b.stored
	}
	if at+int64(count*rowSize+footerSize) != size {
		return nil, ErrDamaged
	}
	slices.SortFunc(blocks, func(a, b block) int { return cmp.Compare(a.start, b.start) })
	var next int64
	for _, b := range blocks {
		if b.start != next {
			return nil, ErrDamaged
		}
		next += b.size
	}
	return blocks, nil
}
