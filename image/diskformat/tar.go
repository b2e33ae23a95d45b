package diskformat

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"
)

// tarMember is the one name that Compute Engine looks for.
const tarMember = "disk.raw"

// These are the sizes of GNU tar's units, in bytes.
const (
	tarBlock  = 512
	tarRecord = 20 * tarBlock
	// A tarEntry is an offset and a length.
	tarEntry = 2 * 12
)

// WriteTarGzip writes what "tar --format=oldgnu -Sczf FILE disk.raw" does. Package tar cannot write a sparse file.
func (d *Disk) WriteTarGzip(f *os.File) error {
	packer := gzip.NewWriter(f)
	header := d.tarHeader()
	if _, err := packer.Write(header); err != nil {
		return err
	}
	if err := d.writeBlocks(packer); err != nil {
		return err
	}
	// The archive ends with at least two blocks of zeros, at the end of a record.
	written := int64(len(header) + len(d.blocks)*blockSize)
	if _, err := packer.Write(make([]byte, divideUp(written+2*tarBlock, tarRecord)*tarRecord-written)); err != nil {
		return err
	}
	return packer.Close()
}

// tarHeader returns the header, which has room for four entries of the sparse map, and the blocks with the others.
func (d *Disk) tarHeader() []byte {
	const (
		modeAt, userAt, groupAt, sizeAt, timeAt, checksumAt, typeAt, magicAt = 100, 108, 116, 124, 136, 148, 156, 257
		entriesAt, goesOnAt, realSizeAt                                      = 386, 482, 483
		furtherEntries                                                       = 21 * tarEntry
	)
	header := make([]byte, tarBlock)
	copy(header, tarMember)
	copy(header[modeAt:], "0000644")
	copy(header[userAt:], "0000000")
	copy(header[groupAt:], "0000000")
	copy(header[sizeAt:], tarNumber(int64(len(d.blocks))*blockSize))
	copy(header[timeAt:], tarNumber(time.Now().Unix()))
	copy(header[checksumAt:], "        ")
	header[typeAt] = 'S'
	copy(header[magicAt:], "ustar  ")
	copy(header[realSizeAt:], tarNumber(d.Size()))

	entries := d.sparseMap()
	entries = entries[copy(header[entriesAt:goesOnAt], entries):]
	flagAt := goesOnAt
	for part := range slices.Chunk(entries, furtherEntries) {
		header[flagAt] = 1
		flagAt = len(header) + furtherEntries
		header = slices.Concat(header, part, make([]byte, tarBlock-len(part)))
	}
	sum := 0
	for _, b := range header[:tarBlock] {
		sum += int(b)
	}
	copy(header[checksumAt:], fmt.Sprintf("%06o\x00", sum))
	return header
}

// sparseMap returns an entry for each run of data. An empty one at the end gives the file its size.
func (d *Disk) sparseMap() (entries []byte) {
	var start int64
	for _, offset := range d.offsets() {
		if d.blocks[offset-blockSize] == nil {
			start = offset
		}
		if end := offset + blockSize; d.blocks[end] == nil {
			entries = slices.Concat(entries, tarNumber(start), tarNumber(end-start))
		}
	}
	return slices.Concat(entries, tarNumber(d.Size()), tarNumber(0))
}

// tarNumber returns a field of 12 bytes. It is octal below 8 GiB, and binary from there on.
func tarNumber(n int64) []byte {
	if n < 8<<30 {
		return fmt.Appendf(nil, "%011o\x00", n)
	}
	return binary.BigEndian.AppendUint64([]byte{0x80, 0, 0, 0}, uint64(n))
}
