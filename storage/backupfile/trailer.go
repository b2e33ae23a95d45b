package backupfile

import (
	"bufio"
	"crypto/sha256"
	"hash"
	"io"
)

// A trailerReader reads and hashes a stream but for a trailer of a fixed size, which it holds back.
type trailerReader struct {
	in   *bufio.Reader
	size int
	hash hash.Hash
}

func newTrailerReader(in io.Reader, size int) *trailerReader {
	return &trailerReader{in: bufio.NewReaderSize(in, 64<<10), size: size, hash: sha256.New()}
}

func (t *trailerReader) Read(p []byte) (int, error) {
	ahead, err := t.in.Peek(min(len(p)+t.size, t.in.Size()))
	if len(ahead) <= t.size {
		return 0, err
	}
	n, err := t.in.Read(p[:len(ahead)-t.size])
	t.hash.Write(p[:n])
	return n, err
}

// end returns the hash and the trailer, once all has been read. A trailer that is too short is filled up with zeros.
func (t *trailerReader) end() (sum, trailer []byte) {
	rest, _ := t.in.Peek(t.size)
	trailer = make([]byte, t.size)
	copy(trailer, rest)
	return t.hash.Sum(nil), trailer
}
