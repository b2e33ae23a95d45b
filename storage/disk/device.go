package disk

import (
	"errors"
	"io"
	"io/fs"
)

// A Device is an open disk, or an image of one.
type Device interface {
	fs.File
	io.ReaderAt
	io.WriterAt
	io.Seeker
	Sync() error
}

// Watched is a device that remembers a failed read. The parsers of partition tables and filesystems do not tell a
// failed read from content that they do not know, and a disk that could not be read must never be taken for a
// stranger's.
type Watched struct {
	Device
	// Err is the first failure. A read beyond the end does not count, since damaged content can ask for that.
	Err error
}

// ReadAt reads from the device, and notes the first failure in Err.
func (w *Watched) ReadAt(data []byte, offset int64) (int, error) {
	n, err := w.Device.ReadAt(data, offset)
	if w.Err == nil && offset >= 0 && !errors.Is(err, io.EOF) {
		w.Err = err
	}
	return n, err
}
