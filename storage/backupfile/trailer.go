package backupfile

import (
	"bufio"
	"crypto/sha256"
	"hash"
	"io"
)

// trailed reads and hashes all of a stream but a trailer.
type trailed struct {
	in   *bufio.Reader
	size int
	hash hash.Hash
}

func newTrailed(in io.Reader, size int) *trailed {
	return &trailed{bufio.NewReaderSize(in, 64<<10), size, sha256.New()}
}

func (t *trailed) Read(p []byte) (int, error) {
	ahead, err := t.in.Peek(min(len(p)+t.size, t.in.Size()))
	if len(ahead) <= t.size {
		return 0, err
	}
	n, err := t.in.Read(p[:len(ahead)-t.size])
	t.hash.Write(p[:n])
	return n, err
}

// end is for when all has been read. A stream that was shorter than its trailer has that filled up with zeros.
func (t *trailed) end() (sum, trailer []byte) {
	rest, _ := t.in.Peek(t.size)
	trailer = make([]byte, t.size)
	copy(trailer, rest)
	return t.hash.Sum(nil), trailer
}
