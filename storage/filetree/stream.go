package filetree

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
)

// A stream is streamHeader and then records. Each is a tag, two unsigned varints, and as many bytes as the second says.
const (
	streamHeader = "keelson-tree 1\n"

	tagEntry = 'e' // 0, and an entry
	tagData  = 'd' // an offset in the last entry's file, and the bytes there
	tagEnd   = 'z' // the number of entries, and nothing

	maxRecord    = MaxEntrySize
	streamBuffer = 256 << 10
)

// ErrTruncated is for a stream that ends before its end mark.
var ErrTruncated = errors.New("the file tree is cut short")

func malformed(err error) error { return fmt.Errorf("%w: %w", ErrMalformed, err) }

// A sequence checks that entries and data come in the order of a walk. It follows that no path comes twice, and that
// every name before an entry's last is a directory that came earlier, and so no symbolic link.
type sequence struct {
	last    Entry
	entries uint64
	offset  int64 // where the last data of that entry ended
}

func (s *sequence) entry(e Entry) error {
	dir, _ := Split(e.Path)
	switch {
	case s.entries == 0 && e.Path != "":
		return fmt.Errorf("%s comes before the root", Quote(e.Path))
	case s.entries == 0:
	case Compare(s.last.Path, e.Path) >= 0:
		return fmt.Errorf("%s comes twice, or out of order", Quote(e.Path))
	case !Within(s.last.Path, dir), s.last.Path == dir && s.last.Kind != Directory:
		return fmt.Errorf("%s is not in a directory of the tree", Quote(e.Path))
	}
	s.last, s.offset = e, 0
	s.entries++
	return nil
}

func (s *sequence) data(offset int64, size int) error {
	if s.last.Kind != Regular || offset < s.offset || int64(size) > s.last.Size-offset {
		return fmt.Errorf("%s cannot have %d bytes of data at %d", Quote(s.last.Path), size, offset)
	}
	s.offset = offset + int64(size)
	return nil
}

func (s *sequence) end(entries uint64) error {
	switch {
	case s.entries == 0:
		return errors.New("it has no root")
	case entries != s.entries:
		return fmt.Errorf("it has %d entries in place of %d", s.entries, entries)
	}
	return nil
}

// A Writer writes the stream that [Extract] reads. It refuses what Extract would refuse for its form, so a Writer to
// [io.Discard] checks a tree. After an error every call returns that error, and the stream gets no end mark.
type Writer struct {
	out      *bufio.Writer
	sequence sequence
	encoded  []byte
	err      error
}

// NewWriter returns a buffered Writer. One write to w is at most [MaxEntrySize] bytes.
func NewWriter(w io.Writer) *Writer {
	out := bufio.NewWriterSize(w, streamBuffer)
	_, err := out.WriteString(streamHeader)
	return &Writer{out: out, err: err}
}

// Entry adds an entry. The root comes first, and the rest in the order of [Compare]. Each hard link of a file comes
// with that file's data, so that a caller need not remember which it has seen.
func (w *Writer) Entry(e Entry) error {
	if err := w.refuse(e.Check()); err != nil {
		return err
	}
	if err := w.refuse(w.sequence.entry(e)); err != nil {
		return err
	}
	w.encoded = AppendEntry(w.encoded[:0], e)
	return w.record(tagEntry, 0, w.encoded)
}

// Data adds data to the last entry, after any that it has. What no call covers becomes a hole.
func (w *Writer) Data(offset int64, data []byte) error {
	if err := w.refuse(w.sequence.data(offset, len(data))); err != nil {
		return err
	}
	for len(data) > 0 {
		n := min(len(data), maxRecord)
		if err := w.record(tagData, uint64(offset), data[:n]); err != nil {
			return err
		}
		offset, data = offset+int64(n), data[n:]
	}
	return nil
}

// Close writes the end mark, which says that the tree is whole, and flushes. Never defer it. It does not close the
// underlying writer.
func (w *Writer) Close() error {
	if err := w.refuse(w.sequence.end(w.sequence.entries)); err != nil {
		return err
	}
	if err := w.record(tagEnd, w.sequence.entries, nil); err != nil {
		return err
	}
	if w.err = w.out.Flush(); w.err != nil {
		return w.err
	}
	w.err = errors.New("the file tree has been closed")
	return nil
}

// refuse records a fault of the tree, if that is the first error, and returns the first error.
func (w *Writer) refuse(fault error) error {
	if w.err == nil && fault != nil {
		w.err = malformed(fault)
	}
	return w.err
}

func (w *Writer) record(tag byte, number uint64, body []byte) error {
	head := append(w.out.AvailableBuffer(), tag)
	head = binary.AppendUvarint(head, number)
	head = binary.AppendUvarint(head, uint64(len(body)))
	if _, w.err = w.out.Write(head); w.err != nil {
		return w.err
	}
	_, w.err = w.out.Write(body)
	return w.err
}

// A Receiver takes the content of a stream. A [Writer] is one.
type Receiver interface {
	Entry(e Entry) error
	// Data must not keep the bytes.
	Data(offset int64, data []byte) error
}

// Read checks a stream as it passes its content on. It returns nil only after the end mark and the end of r.
func Read(r io.Reader, to Receiver) error {
	s := streamReader{in: bufio.NewReaderSize(r, streamBuffer), body: make([]byte, maxRecord)}
	header := s.body[:len(streamHeader)]
	if _, err := io.ReadFull(s.in, header); err != nil {
		return cutShort(err)
	}
	if string(header) != streamHeader {
		return malformed(errors.New("it is of another kind, or of a later release"))
	}
	for {
		tag, number, body, err := s.record()
		switch {
		case err != nil:
		case tag == tagEntry && number == 0:
			err = s.entry(body, to)
		case tag == tagData:
			err = s.data(int64(number), body, to)
		case tag == tagEnd && len(body) == 0:
			return s.end(number)
		default:
			err = malformed(fmt.Errorf("a record of the type %q is unknown", tag))
		}
		if err != nil {
			return err
		}
	}
}

type streamReader struct {
	in       *bufio.Reader
	body     []byte
	sequence sequence
}

func (s *streamReader) record() (tag byte, number uint64, body []byte, err error) {
	if tag, err = s.in.ReadByte(); err != nil {
		return 0, 0, nil, cutShort(err)
	}
	if number, err = binary.ReadUvarint(s.in); err != nil {
		return 0, 0, nil, cutShort(err)
	}
	size, err := binary.ReadUvarint(s.in)
	if err != nil {
		return 0, 0, nil, cutShort(err)
	}
	if number > math.MaxInt64 || size > maxRecord {
		return 0, 0, nil, malformed(errors.New("a record is too large"))
	}
	_, err = io.ReadFull(s.in, s.body[:size])
	return tag, number, s.body[:size], cutShort(err)
}

func (s *streamReader) entry(body []byte, to Receiver) error {
	e, rest, err := ParseEntry(body)
	if err != nil {
		return err
	}
	if len(rest) > 0 {
		return malformed(fmt.Errorf("stray bytes follow %s", Quote(e.Path)))
	}
	if err := s.sequence.entry(e); err != nil {
		return malformed(err)
	}
	return to.Entry(e)
}

func (s *streamReader) data(offset int64, data []byte, to Receiver) error {
	if err := s.sequence.data(offset, len(data)); err != nil {
		return malformed(err)
	}
	return to.Data(offset, data)
}

func (s *streamReader) end(entries uint64) error {
	if err := s.sequence.end(entries); err != nil {
		return malformed(err)
	}
	switch _, err := s.in.ReadByte(); {
	case err == nil:
		return malformed(errors.New("it goes on after its end"))
	case errors.Is(err, io.EOF):
		return nil
	default:
		return err
	}
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrTruncated
	}
	return err
}
