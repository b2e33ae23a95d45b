package packs

import (
	"io"

	"github.com/restic/chunker"
)

// Pieces average about 56 KiB. A database changes single pages, and each such change costs one piece. Changing these
// numbers breaks no backup, but everything is then stored once more.
const (
	minPiece    = 24 << 10
	averageBits = 15
	polynomial  = chunker.Pol(0x3DA3358B4DC173) // irreducible, and of degree 53
)

// A cutter cuts what it is given into pieces. Where it cuts depends only on the content, and not on how that arrives.
type cutter struct {
	fresh, finder chunker.BaseChunker
	// buffer[start:seen] is the piece so far, which finder has seen. It has not seen buffer[seen:].
	buffer      []byte
	start, seen int
}

func newCutter() *cutter {
	fresh := *chunker.NewBase(
		polynomial,
		chunker.WithBaseBoundaries(minPiece, MaxPiece),
		chunker.WithBaseAverageBits(averageBits),
	)
	return &cutter{fresh: fresh, finder: fresh, buffer: make([]byte, 0, 2*MaxPiece)}
}

// cut reads all of in, and passes on the pieces that are whole.
func (c *cutter) cut(in io.Reader, each func(piece []byte) error) error {
	for {
		if len(c.buffer) == cap(c.buffer) {
			c.buffer = c.buffer[:copy(c.buffer, c.buffer[c.start:])]
			c.start, c.seen = 0, c.seen-c.start
		}
		n, readErr := in.Read(c.buffer[len(c.buffer):cap(c.buffer)])
		c.buffer = c.buffer[:len(c.buffer)+n]
		if err := c.split(each); err != nil {
			return err
		}
		if readErr == io.EOF {
			return nil
		}
		if readErr != nil {
			return readErr
		}
	}
}

func (c *cutter) split(each func(piece []byte) error) error {
	for c.seen < len(c.buffer) {
		n := c.finder.NextSplitPoint(c.buffer[c.seen:])
		if n < 0 {
			c.seen = len(c.buffer)
			return nil
		}
		c.seen += n
		if err := each(c.buffer[c.start:c.seen]); err != nil {
			return err
		}
		c.start = c.seen
	}
	return nil
}

// rest returns the last piece, which may be empty, and starts over. It is valid until the next call.
func (c *cutter) rest() []byte {
	piece := c.buffer[c.start:]
	c.finder, c.buffer, c.start, c.seen = c.fresh, c.buffer[:0], 0, 0
	return piece
}
