package erofs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// A file is a directory, a regular file or a symbolic link.
type file struct {
	path    string
	mode    fs.FileMode
	size    int64
	extents []extent
}

// An entry is a name in a directory.
type entry struct {
	name  string
	inode uint64
}

// A tree is the list of a filesystem's files, with each directory before its content.
type tree struct {
	files []file

	// What has been seen so far, to hold the limits and to find loops.
	entries     int
	data        int64
	directories map[uint64]bool
}

// list reads and checks all of an image's metadata.
func list(image []byte) ([]file, error) {
	f, err := open(image)
	if err != nil {
		return nil, err
	}
	t := tree{directories: map[uint64]bool{}}
	if err := t.walk(f, ".", uint64(f.Root)); err != nil {
		return nil, err
	}
	if !t.files[0].mode.IsDir() {
		return nil, errors.New("the root is not a directory")
	}
	return t.files, nil
}

func (t *tree) walk(f *filesystem, name string, number uint64) error {
	entries, err := t.add(f, name, number)
	if err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	for _, e := range entries {
		if e.name == "." || e.name == ".." {
			continue
		}
		if err := t.walk(f, path.Join(name, e.name), e.inode); err != nil {
			return err
		}
	}
	return nil
}

// add lists one file. If it is a directory, add returns its entries.
func (t *tree) add(f *filesystem, name string, number uint64) ([]entry, error) {
	if len(name) > maxPath {
		return nil, fmt.Errorf("the path is over the limit of %d bytes", maxPath)
	}
	node, err := f.inode(number)
	if err != nil {
		return nil, err
	}
	t.data += node.size
	if t.data > maxData {
		return nil, fmt.Errorf("the files are over the limit of %d GiB", maxData>>30)
	}
	if node.mode.Type() == fs.ModeSymlink && node.size > maxPath {
		return nil, fmt.Errorf("the link's target is over the limit of %d bytes", maxPath)
	}
	extents, err := f.extents(node)
	if err != nil {
		return nil, err
	}
	t.files = append(t.files, file{path: name, mode: node.mode, size: node.size, extents: extents})
	if !node.mode.IsDir() {
		return nil, nil
	}
	if node.layout == layoutFullIndex || node.layout == layoutCompactIndex {
		return nil, unsupported("compressed directories")
	}
	if t.directories[number] {
		return nil, errors.New("the directory is in the tree twice")
	}
	t.directories[number] = true
	return t.readDirectory(extents)
}

func (t *tree) readDirectory(extents []extent) ([]entry, error) {
	var entries []entry
	for _, e := range extents {
		for block := range slices.Chunk(e.stored, blockSize) {
			more, err := directoryBlock(block)
			if err != nil {
				return nil, err
			}
			t.entries += len(more)
			if t.entries > maxEntries {
				return nil, fmt.Errorf("the directories are over the limit of %d entries", maxEntries)
			}
			entries = append(entries, more...)
		}
	}
	return entries, nil
}

// directoryBlock decodes a table of inode numbers and offsets of names. The names follow the table, and each ends
// where the next begins. Zeros may follow the last.
func directoryBlock(block []byte) ([]entry, error) {
	const entrySize, maxName = 12, 255
	if len(block) < entrySize {
		return nil, errors.New("a block of the directory is cut short")
	}
	nameOffset := func(i int) int { return int(binary.LittleEndian.Uint16(block[i*entrySize+8:])) }
	table := nameOffset(0)
	if table == 0 || table%entrySize != 0 || table > len(block) {
		return nil, errors.New("a block of the directory has a damaged table")
	}
	entries := make([]entry, table/entrySize)
	for i := range entries {
		last := i == len(entries)-1
		start, end := nameOffset(i), len(block)
		if !last {
			end = nameOffset(i + 1)
		}
		if start > end || end > len(block) {
			return nil, errors.New("a name lies outside its block of the directory")
		}
		raw := block[start:end]
		if last {
			raw, _, _ = bytes.Cut(raw, []byte{0})
		}
		name := string(raw)
		if name == "" || len(name) > maxName || strings.ContainsAny(name, "/\x00") {
			return nil, fmt.Errorf("%q is not a file name", name)
		}
		entries[i] = entry{name: name, inode: binary.LittleEndian.Uint64(block[i*entrySize:])}
	}
	return entries, nil
}
