// Package cpio writes the "newc" archives that the kernel unpacks as an initramfs. The kernel unpacks several in a row,
// and a later file replaces an earlier one.
package cpio

import (
	"fmt"
	"io/fs"
)

// An Entry is a file, a directory, or a link whose data is its target.
type Entry struct {
	Name string
	Mode fs.FileMode
	Data []byte
}

// Archive packs the entries. Each directory must come before what is in it.
func Archive(entries ...Entry) []byte {
	kinds := map[fs.FileMode]uint32{0: 0o100000, fs.ModeDir: 0o040000, fs.ModeSymlink: 0o120000}
	var out []byte
	for i, e := range entries {
		mode := kinds[e.Mode.Type()] | uint32(e.Mode.Perm())
		out = appendMember(out, i+1, int(mode), e.Name, e.Data)
	}
	return appendMember(out, 0, 0, "TRAILER!!!", nil)
}

func appendMember(out []byte, inode, mode int, name string, data []byte) []byte {
	out = append(out, "070701"...)
	for _, field := range []int{
		inode,
		mode,
		0, 0, // owner and group
		1, // number of links
		0, // time of modification
		len(data),
		0, 0, 0, 0, // major and minor numbers of two devices
		len(name) + 1,
		0, // checksum
	} {
		out = fmt.Appendf(out, "%08x", field)
	}
	out = pad(append(out, name+"\x00"...))
	return pad(append(out, data...))
}

// pad adds zeros up to a multiple of four bytes.
func pad(out []byte) []byte { return append(out, make([]byte, -len(out)&3)...) }
