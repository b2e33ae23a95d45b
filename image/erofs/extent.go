package erofs

import (
	"bytes"
	"fmt"
	"io"
	"slices"

	"github.com/pierrec/lz4/v4"
)

// An extent is a run of a file's data.
type extent struct {
	stored []byte // a part of the image
	// decompressed is the size of the data if it is stored as a block of LZ4, and zero if it is stored as it is.
	decompressed int
}

func writeExtents(w io.Writer, extents []extent) error {
	var buffer []byte
	for _, e := range extents {
		data := e.stored
		if e.decompressed > 0 {
			buffer = slices.Grow(buffer[:0], e.decompressed)
			data = buffer[:e.decompressed:e.decompressed]
			if err := decompress(data, e.stored); err != nil {
				return err
			}
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
	return nil
}

// decompress fills data. Zeros come before the block of LZ4, so that it ends where its last disk block does.
func decompress(data, stored []byte) error {
	n, err := lz4.UncompressBlock(bytes.TrimLeft(stored, "\x00"), data)
	if err != nil {
		return fmt.Errorf("damaged compressed data: %w", err)
	}
	if n != len(data) {
		return fmt.Errorf("damaged compressed data: an extent of %d bytes holds only %d", len(data), n)
	}
	return nil
}
