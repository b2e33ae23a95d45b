package erofs

import (
	"encoding/binary"
	"fmt"
	"io/fs"
)

const (
	compactInodeSize  = 32 // also the unit of an inode's number
	extendedInodeSize = 64
)

// The ways in which an inode's data is laid out.
const (
	layoutFlat         = 0 // in consecutive blocks
	layoutFullIndex    = 1 // compressed
	layoutInline       = 2 // flat, but the last block's data follows the inode
	layoutCompactIndex = 3 // compressed
	layoutChunks       = 4
)

type inode struct {
	mode   fs.FileMode
	size   int64
	layout uint16
	block  int64 // the first block of flat data
	end    int64 // the offset after the inode, where its inline data or its index is
}

func (f *filesystem) inode(number uint64) (inode, error) {
	if number > uint64(len(f.data))/compactInodeSize {
		return inode{}, fmt.Errorf("inode %d lies outside the filesystem", number)
	}
	offset := int64(f.MetadataBlock)*blockSize + int64(number)*compactInodeSize
	raw, err := f.slice(offset, compactInodeSize)
	if err != nil {
		return inode{}, err
	}
	// The fields that are read here have the same places in both sizes of inode.
	format := binary.LittleEndian.Uint16(raw)
	if format>>4 != 0 {
		return inode{}, unsupported(fmt.Sprintf("inode format %#x", format))
	}
	if binary.LittleEndian.Uint16(raw[2:]) != 0 {
		return inode{}, unsupported("extended attributes")
	}
	mode, err := fileMode(binary.LittleEndian.Uint16(raw[4:]))
	if err != nil {
		return inode{}, err
	}
	size, end := uint64(binary.LittleEndian.Uint32(raw[8:])), offset+compactInodeSize
	if format&1 != 0 {
		size, end = binary.LittleEndian.Uint64(raw[8:]), offset+extendedInodeSize
	}
	if size > maxData {
		return inode{}, fmt.Errorf("its size of %d bytes is over the limit of %d GiB", size, maxData>>30)
	}
	return inode{
		mode:   mode,
		size:   int64(size),
		layout: format >> 1,
		block:  int64(binary.LittleEndian.Uint32(raw[16:])),
		end:    end,
	}, nil
}

// fileMode converts a mode of Linux.
func fileMode(raw uint16) (fs.FileMode, error) {
	mode := fs.FileMode(raw) & fs.ModePerm
	if raw&0o4000 != 0 {
		mode |= fs.ModeSetuid
	}
	if raw&0o2000 != 0 {
		mode |= fs.ModeSetgid
	}
	if raw&0o1000 != 0 {
		mode |= fs.ModeSticky
	}
	switch kind := raw & 0o170000; kind {
	case 0o100000:
		return mode, nil
	case 0o040000:
		return mode | fs.ModeDir, nil
	case 0o120000:
		return mode | fs.ModeSymlink, nil
	case 0o020000, 0o060000:
		return 0, unsupported("device files")
	case 0o010000:
		return 0, unsupported("named pipes")
	case 0o140000:
		return 0, unsupported("sockets")
	default:
		return 0, unsupported(fmt.Sprintf("file type %#o", kind))
	}
}

// extents returns the inode's data, in order.
func (f *filesystem) extents(node inode) ([]extent, error) {
	if node.size == 0 {
		return nil, nil
	}
	switch node.layout {
	case layoutFlat, layoutInline:
		return f.flatExtents(node)
	case layoutFullIndex, layoutCompactIndex:
		return f.compressedExtents(node)
	case layoutChunks:
		return nil, unsupported("chunked files")
	default:
		return nil, unsupported(fmt.Sprintf("data layout %d", node.layout))
	}
}

// flatExtents returns extents that each begin at a multiple of the block size.
func (f *filesystem) flatExtents(node inode) ([]extent, error) {
	inBlocks := node.size
	if node.layout == layoutInline {
		inBlocks = (node.size - 1) / blockSize * blockSize
	}
	var extents []extent
	if inBlocks > 0 {
		data, err := f.slice(node.block*blockSize, inBlocks)
		if err != nil {
			return nil, err
		}
		extents = append(extents, extent{stored: data})
	}
	if inBlocks < node.size {
		data, err := f.slice(node.end, node.size-inBlocks)
		if err != nil {
			return nil, err
		}
		extents = append(extents, extent{stored: data})
	}
	return extents, nil
}
