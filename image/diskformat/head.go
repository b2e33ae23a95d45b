package diskformat

import (
	"archive/tar"
	"io"
	"math"

	"github.com/klauspost/compress/gzip"
)

// Head returns the start of the disk in a file, which is enough for its partition table. It reads every format but
// qcow2, and returns a file that it does not know as it is.
func Head(f io.ReaderAt) ([]byte, error) {
	head := make([]byte, blockSize)
	_, err := io.ReadFull(content(f), head)
	return head, err
}

func content(f io.ReaderAt) io.Reader {
	fromStart := func() io.Reader { return io.NewSectionReader(f, 0, math.MaxInt64) }
	unpacked, err := gzip.NewReader(fromStart())
	if err != nil {
		return fromStart()
	}
	archive := tar.NewReader(unpacked)
	if first, err := archive.Next(); err == nil && first.Name == tarMember {
		return archive
	}
	_ = unpacked.Reset(fromStart()) // reading reports the error too
	return unpacked
}
