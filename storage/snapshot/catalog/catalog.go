// Package catalog writes and reads the list of what a snapshot of a volume holds: its entries in the order of a walk,
// each file followed by its extents. What no extent covers is a hole.
//
// The list has two forms. A [Writer] stores one in packs, and [Read] turns that into the stream of a restore. An
// [Encoder] writes the other, which stays on the node, and also has what is needed to notice changes.
//
// Both are records, each a tag, the length of its body as an unsigned varint, and the body. The last is an end mark.
package catalog

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/keelson-os/keelson/storage/filetree"
)

const (
	tagEntry  = 'e'
	tagExtent = 'x'
	tagEnd    = 'z'

	maxBody = filetree.MaxEntrySize + 1<<10
)

// ErrDamaged is for a catalog that is cut short, or is not what was written.
var ErrDamaged = errors.New("the list of the volume's files is damaged")

func appendRecord(b []byte, tag byte, body []byte) []byte {
	return append(binary.AppendUvarint(append(b, tag), uint64(len(body))), body...)
}

type recordReader struct {
	in   *bufio.Reader
	body []byte
}

// next returns a record, whose body is valid until the next call. The input must not end before it.
func (r *recordReader) next() (tag byte, body []byte, err error) {
	head, err := r.in.Peek(1 + binary.MaxVarintLen32)
	if err != nil && err != io.EOF {
		return 0, nil, err
	}
	if len(head) == 0 {
		return 0, nil, ErrDamaged
	}
	tag = head[0]
	size, n := binary.Uvarint(head[1:])
	if n <= 0 || size > maxBody {
		return 0, nil, ErrDamaged
	}
	if _, err := r.in.Discard(1 + n); err != nil {
		return 0, nil, err
	}
	r.body = slices.Grow(r.body[:0], int(size))[:size]
	if _, err := io.ReadFull(r.in, r.body); err != nil {
		return 0, nil, cutShort(err)
	}
	return tag, r.body, nil
}

// cutShort leaves a wrapped end as it is, since that may be a broken connection.
func cutShort(err error) error {
	if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // see above
		return ErrDamaged
	}
	return err
}
