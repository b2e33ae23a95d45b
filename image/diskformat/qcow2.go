package diskformat

import (
	"encoding/binary"
	"io"
	"os"
	"slices"
)

// A qcow2Header is that of version 3, as QEMU's docs/interop/qcow2 has it. The whole format is big-endian.
type qcow2Header struct {
	Magic                 [4]byte
	Version               uint32
	_                     [12]byte // no backing file
	ClusterBits           uint32
	Size                  int64
	_                     uint32 // no encryption
	L1Entries             uint32
	L1Offset              int64
	RefcountTableOffset   int64
	RefcountTableClusters uint32
	_                     [36]byte // no snapshots, and no features
	RefcountOrder         uint32
	HeaderLength          uint32
}

const (
	// A cluster holds this many offsets, or this many reference counts.
	offsetsPerCluster = blockSize / 8
	countsPerCluster  = blockSize / 2
	// usedOnce marks the offset of a cluster that may be written in place.
	usedOnce = 1 << 63
)

// WriteQCOW2 writes these clusters: the header, the L1 table, the table of reference count blocks, those blocks, the
// L2 tables, and the data. The L1 table's one cluster is enough for 4 TiB.
func (d *Disk) WriteQCOW2(f *os.File) error {
	const l1At, refcountTableAt, countsAt = 1, 2, 3
	offsets := d.offsets()
	l1 := make([]uint64, divideUp(d.Size()/blockSize, offsetsPerCluster))
	l2 := make([]uint64, len(l1)*offsetsPerCluster)
	others := int64(countsAt + len(l1) + len(offsets))
	refcountTable := make([]uint64, divideUp(others, countsPerCluster-1)) // each block also counts itself
	l2At := countsAt + len(refcountTable)
	dataAt := l2At + len(l1)

	for i := range refcountTable {
		refcountTable[i] = uint64(countsAt+i) * blockSize
	}
	for i := range l1 {
		l1[i] = uint64(l2At+i)*blockSize | usedOnce
	}
	for i, offset := range offsets {
		l2[offset/blockSize] = uint64(dataAt+i)*blockSize | usedOnce
	}
	header := qcow2Header{
		Magic:                 [4]byte([]byte("QFI\xfb")),
		Version:               3,
		ClusterBits:           16,
		Size:                  d.Size(),
		L1Entries:             uint32(len(l1)),
		L1Offset:              l1At * blockSize,
		RefcountTableOffset:   refcountTableAt * blockSize,
		RefcountTableClusters: 1,
		RefcountOrder:         4,
		HeaderLength:          uint32(binary.Size(qcow2Header{})),
	}
	if err := writeBigEndian(f, 0, header); err != nil {
		return err
	}
	if err := writeBigEndian(f, countsAt*blockSize, slices.Repeat([]uint16{1}, dataAt+len(offsets))); err != nil {
		return err
	}
	for cluster, table := range map[int][]uint64{l1At: l1, refcountTableAt: refcountTable, l2At: l2} {
		if err := writeBigEndian(f, int64(cluster)*blockSize, table); err != nil {
			return err
		}
	}
	return d.writeBlocks(io.NewOffsetWriter(f, int64(dataAt)*blockSize))
}

func divideUp(n, by int64) int64 { return (n + by - 1) / by }

func writeBigEndian[T qcow2Header | vhdFooter | []uint16 | []uint64](f *os.File, offset int64, value T) error {
	return binary.Write(io.NewOffsetWriter(f, offset), binary.BigEndian, value)
}
