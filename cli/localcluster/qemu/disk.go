package qemu

import (
	"bytes"
	"errors"
	"io"
	"os"
)

// diskSize is what a guest sees. The file takes up only what has been written.
const diskSize = 32 << 30

// copyDisk leaves a hole for each stretch of zeros, whether or not the image has one there.
func copyDisk(path, image string) error {
	from, err := os.Open(image)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer to.Close()
	buf, zeros := make([]byte, 1<<20), make([]byte, 1<<20)
	for offset := int64(0); ; offset += int64(len(buf)) {
		n, err := from.ReadAt(buf, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if n == 0 {
			if err := to.Truncate(max(offset, diskSize)); err != nil {
				return err
			}
			return to.Sync()
		}
		if !bytes.Equal(buf[:n], zeros[:n]) {
			if _, err := to.WriteAt(buf[:n], offset); err != nil {
				return err
			}
		}
	}
}
