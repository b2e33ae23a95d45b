package catalog

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/packs"
)

const (
	// localVersion goes into each checksum, so that a local catalog of another version counts as damaged.
	localVersion = 1
	localBuffer  = 64 << 10
	quickSize    = 16
)

// An Entry is a file in the local catalog.
type Entry struct {
	filetree.Entry
	Stamp filetree.Stamp
	// Flags mean what the caller wants.
	Flags uint64
}

// An Extent is a range of a file in the local catalog. It is as long as its Ref says.
type Extent struct {
	Offset int64
	// Ref is kept as it is, whether or not it names a piece.
	Ref packs.Ref
	// Quick is a hash of the range that is cheaper than the Ref's.
	Quick [quickSize]byte
}

func checksum(tag byte, body []byte) uint32 {
	return crc32.Update(localVersion<<8|uint32(tag), crc32.IEEETable, body)
}

// An Encoder writes a local catalog. Each record ends with a checksum, and depends on no other.
type Encoder struct {
	out          *bufio.Writer
	offset       int64
	body, record []byte
}

// NewEncoder returns a buffered Encoder.
func NewEncoder(w io.Writer) *Encoder { return &Encoder{out: bufio.NewWriterSize(w, localBuffer)} }

// Entry adds an entry, which must pass [filetree.Entry.Check].
func (e *Encoder) Entry(entry Entry) error {
	if err := entry.Check(); err != nil {
		return err
	}
	e.body = filetree.AppendEntry(e.body[:0], entry.Entry)
	e.body = filetree.AppendStamp(e.body, entry.Stamp)
	e.body = binary.AppendUvarint(e.body, entry.Flags)
	return e.write(tagEntry)
}

// Extent adds an extent to the last entry.
func (e *Encoder) Extent(x Extent) error {
	e.body = append(x.Ref.Append(e.body[:0]), x.Quick[:]...)
	e.body = binary.AppendUvarint(e.body, uint64(x.Offset))
	return e.write(tagExtent)
}

// Offset is where the next record will begin. A [Decoder] may start there.
func (e *Encoder) Offset() int64 { return e.offset }

// Flush writes out what is buffered, so that the records so far can be read.
func (e *Encoder) Flush() error { return e.out.Flush() }

// Close writes the end mark, and flushes. It does not close the underlying writer.
func (e *Encoder) Close() error {
	e.body = e.body[:0]
	if err := e.write(tagEnd); err != nil {
		return err
	}
	return e.Flush()
}

func (e *Encoder) write(tag byte) error {
	e.body = binary.BigEndian.AppendUint32(e.body, checksum(tag, e.body))
	e.record = appendRecord(e.record[:0], tag, e.body)
	n, err := e.out.Write(e.record)
	e.offset += int64(n)
	return err
}

// A Decoder reads a local catalog. After an error, every call returns that error.
type Decoder struct {
	records recordReader
	// tag and body are those of a record that was read but not yet returned. If there is none, tag is 0.
	tag  byte
	body []byte
	err  error
	// start and end are the offsets of the last record that was read.
	start, end int64
}

// NewDecoder returns a Decoder that reads ahead in r, unless that is a [bufio.Reader].
func NewDecoder(r io.Reader) *Decoder {
	in, buffered := r.(*bufio.Reader)
	if !buffered {
		in = bufio.NewReaderSize(r, localBuffer)
	}
	return &Decoder{records: recordReader{in: in}}
}

// Next returns the next entry, skipping the extents that were not read. It returns io.EOF at the end mark.
func (d *Decoder) Next() (Entry, error) {
	for d.peek() == tagExtent {
		d.tag = 0
	}
	body, err := d.take(tagEntry)
	if err != nil {
		return Entry{}, err
	}
	var e Entry
	if e.Entry, body, err = filetree.ParseEntry(body); err != nil {
		return Entry{}, d.damaged()
	}
	if e.Stamp, body, err = filetree.ParseStamp(body); err != nil {
		return Entry{}, d.damaged()
	}
	var n int
	if e.Flags, n = binary.Uvarint(body); n <= 0 || n != len(body) {
		return Entry{}, d.damaged()
	}
	return e, nil
}

// NextExtent returns the last entry's next extent, or io.EOF if it has no more.
func (d *Decoder) NextExtent() (Extent, error) {
	const fixed = packs.RefSize + quickSize
	body, err := d.take(tagExtent)
	if err != nil {
		return Extent{}, err
	}
	offset, n := binary.Uvarint(body[min(fixed, len(body)):])
	if n <= 0 || fixed+n != len(body) {
		return Extent{}, d.damaged()
	}
	return Extent{
		Offset: int64(offset),
		Ref:    packs.ParseRef([packs.RefSize]byte(body)),
		Quick:  [quickSize]byte(body[packs.RefSize:]),
	}, nil
}

// Offset is where the entry that Next has just returned begins, counted from where the Decoder started.
func (d *Decoder) Offset() int64 { return d.start }

func (d *Decoder) damaged() error {
	d.tag, d.err = 0, ErrDamaged
	return d.err
}

// peek returns the next record's tag, or 0 after an error.
func (d *Decoder) peek() byte {
	if d.tag == 0 && d.err == nil {
		d.tag, d.body, d.err = d.read()
	}
	return d.tag
}

// take returns the next record's body if it has that tag, and io.EOF if it has another.
func (d *Decoder) take(tag byte) ([]byte, error) {
	if d.peek() != tag {
		if d.err != nil {
			return nil, d.err
		}
		return nil, io.EOF
	}
	d.tag = 0
	return d.body, nil
}

func (d *Decoder) read() (byte, []byte, error) {
	tag, body, err := d.records.next()
	if errors.Is(err, io.EOF) { // the caller must not take that for the end mark
		return 0, nil, ErrDamaged
	}
	if err != nil {
		return 0, nil, err
	}
	var length [binary.MaxVarintLen64]byte
	d.start, d.end = d.end, d.end+int64(1+binary.PutUvarint(length[:], uint64(len(body)))+len(body))
	size := len(body) - crc32.Size
	if size < 0 || binary.BigEndian.Uint32(body[size:]) != checksum(tag, body[:size]) {
		return 0, nil, ErrDamaged
	}
	if tag != tagEntry && tag != tagExtent && tag != tagEnd {
		return 0, nil, ErrDamaged
	}
	return tag, body[:size], nil
}
