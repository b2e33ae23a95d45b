package diskformat

import (
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/klauspost/compress/gzip"
)

// WriteRaw makes an empty file a sparse copy of the disk.
func (d *Disk) WriteRaw(f *os.File) error {
	if err := f.Truncate(d.Size()); err != nil {
		return err
	}
	for _, offset := range d.offsets() {
		if _, err := f.WriteAt(d.blocks[offset], offset); err != nil {
			return err
		}
	}
	return nil
}

// WriteGzip writes every byte of the disk, compressed. A gzip file may have any number of members, which are unpacked
// in a row. So one stretch of zeros is compressed, and that member stands for all others.
func (d *Disk) WriteGzip(f *os.File) error {
	const stretch = 16 << 20
	hasData := map[int64]bool{}
	for offset := range d.blocks {
		hasData[offset/stretch] = true
	}
	var zeros bytes.Buffer
	if err := compress(&zeros, bytes.NewReader(make([]byte, stretch))); err != nil {
		return err
	}
	for n := range d.Size() / stretch {
		var err error
		if hasData[n] {
			err = compress(f, io.NewSectionReader(d, n*stretch, stretch))
		} else {
			_, err = f.Write(zeros.Bytes())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func compress(w io.Writer, r io.Reader) error {
	packer := gzip.NewWriter(w)
	_, err := io.Copy(packer, r)
	return errors.Join(err, packer.Close())
}
