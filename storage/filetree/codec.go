package filetree

import (
	"encoding/binary"
	"errors"
	"math"
)

// MaxEntrySize bounds the encoding of an entry that passes [Entry.Check].
const MaxEntrySize = 512 << 10

// ErrMalformed is for bytes that are not an entry, a stamp or a stream.
var ErrMalformed = errors.New("the file tree is malformed")

// AppendEntry appends an entry's encoding, which says where it ends. Backups hold it, so it must stay readable.
func AppendEntry(b []byte, e Entry) []byte {
	b = appendText(b, e.Path)
	for _, n := range [...]uint64{uint64(e.Kind), uint64(e.Mode), uint64(e.UID), uint64(e.GID), e.LinkGroup} {
		b = binary.AppendUvarint(b, n)
	}
	// The two times are often the same, or close.
	for _, n := range [...]int64{e.Mtime.Sec, e.Mtime.Nsec, e.Atime.Sec - e.Mtime.Sec, e.Atime.Nsec - e.Mtime.Nsec} {
		b = binary.AppendVarint(b, n)
	}
	b = binary.AppendUvarint(b, uint64(e.Size))
	b = binary.AppendUvarint(b, e.Device)
	b = appendText(b, e.Target)
	b = binary.AppendUvarint(b, uint64(len(e.Xattrs)))
	for _, x := range e.Xattrs {
		b = appendText(appendText(b, x.Name), x.Value)
	}
	return b
}

// ParseEntry decodes and checks the entry at the start of b, and returns what follows it. The entry shares no memory
// with b.
func ParseEntry(b []byte) (e Entry, rest []byte, err error) {
	d := decoder{rest: b}
	e.Path = d.text()
	e.Kind = Kind(d.unsigned(math.MaxUint8))
	e.Mode = uint32(d.unsigned(math.MaxUint32))
	e.UID = uint32(d.unsigned(math.MaxUint32))
	e.GID = uint32(d.unsigned(math.MaxUint32))
	e.LinkGroup = d.unsigned(math.MaxUint64)
	e.Mtime = Time{d.signed(), d.signed()}
	e.Atime = Time{e.Mtime.Sec + d.signed(), e.Mtime.Nsec + d.signed()}
	e.Size = int64(d.unsigned(math.MaxInt64))
	e.Device = d.unsigned(math.MaxUint64)
	e.Target = d.text()
	for count := d.unsigned(MaxXattrBytes); count > 0 && !d.failed; count-- {
		e.Xattrs = append(e.Xattrs, Xattr{d.text(), d.text()})
	}
	if d.failed {
		return Entry{}, nil, ErrMalformed
	}
	if err := e.Check(); err != nil {
		return Entry{}, nil, malformed(err)
	}
	return e, d.rest, nil
}

// AppendStamp appends a stamp's encoding, which says where it ends.
func AppendStamp(b []byte, s Stamp) []byte {
	b = binary.AppendUvarint(b, s.Inode)
	for _, n := range [...]int64{s.Size, s.Mtime, s.Ctime - s.Mtime} {
		b = binary.AppendVarint(b, n)
	}
	return b
}

// ParseStamp decodes the stamp at the start of b, and returns what follows it.
func ParseStamp(b []byte) (s Stamp, rest []byte, err error) {
	d := decoder{rest: b}
	s.Inode = d.unsigned(math.MaxUint64)
	s.Size = d.signed()
	s.Mtime = d.signed()
	s.Ctime = s.Mtime + d.signed()
	if d.failed {
		return Stamp{}, nil, ErrMalformed
	}
	return s, d.rest, nil
}

func appendText(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// A decoder gives zeros once it has failed.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) fail() { d.rest, d.failed = nil, true }

func (d *decoder) unsigned(limit uint64) uint64 {
	value, n := binary.Uvarint(d.rest)
	if n <= 0 || value > limit {
		d.fail()
		return 0
	}
	d.rest = d.rest[n:]
	return value
}

func (d *decoder) signed() int64 {
	value, n := binary.Varint(d.rest)
	if n <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[n:]
	return value
}

func (d *decoder) text() string {
	size := d.unsigned(MaxEntrySize)
	if size > uint64(len(d.rest)) {
		d.fail()
		return ""
	}
	text := string(d.rest[:size])
	d.rest = d.rest[size:]
	return text
}
