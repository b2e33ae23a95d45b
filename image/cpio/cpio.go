// Package cpio writes the "newc" archives that the kernel unpacks. It unpacks several in a row, and a later file replaces an earlier one.
package cpio

import (
	"fmt"
	"io/fs"
)

// An Entry is a file, a folder, or a link whose data is its target.
type Entry struct {
	Name string
	Mode fs.FileMode
	Data []byte
}

// Archive needs each folder before what is in it.
func Archive(entries ...Entry) (out []byte) {
	add := func(inode int, mode uint32, name string, data []byte) {
		out = fmt.Appendf(
			out,
			"070701%08x%08x%016x%08x%08x%08x%032x%08x%08x%s\x00",
			inode,
			mode,
			0,
			1,
			0,
			len(data),
			0,
			len(name)+1,
			0,
			name,
		)
		out = append(append(out, make([]byte, -len(out)&3)...), data...)
		out = append(out, make([]byte, -len(out)&3)...)
	}
	kinds := map[fs.FileMode]uint32{0: 0o100000, fs.ModeDir: 0o040000, fs.ModeSymlink: 0o120000}
	for i, e := range entries {
		add(i+1, kinds[e.Mode.Type()]|uint32(e.Mode.Perm()), e.Name, e.Data)
	}
	add(0, 0, "TRAILER!!!", nil)
	return out
}
