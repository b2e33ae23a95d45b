package main

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/ulikunitz/xz"
)

// An imageArchive is what "images import" sends to each node.
type imageArchive struct {
	*os.File
	name string
	// start is where the archive begins in the file. It is negative in a pipe, which is read only once.
	start int64
}

// openImageArchive opens a file, or standard input for "-", to be read so many times.
func openImageArchive(path string, readings int) (imageArchive, error) {
	a := imageArchive{File: os.Stdin, name: "standard input", start: -1}
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return a, err
		}
		a.File, a.name = file, path
	} else if isTerminal(os.Stdin) {
		return a, errors.New(`standard input is a terminal; pipe an archive in, as from "docker save"`)
	}
	info, err := a.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = fmt.Errorf("%s is a directory; pack an OCI layout with \"tar -C %[1]s -cf FILE .\"", a.name)
	case info.Mode().IsRegular():
		a.start, err = a.Seek(0, io.SeekCurrent)
	case readings > 1:
		defer a.Close()
		return a.spool()
	}
	if err != nil {
		return a, errors.Join(err, a.Close())
	}
	return a, nil
}

// spool copies a pipe to a temporary file that has no name, and so cannot be left behind.
func (a imageArchive) spool() (imageArchive, error) {
	file, err := os.CreateTemp("", "keelson-image-")
	if err != nil {
		return a, fmt.Errorf("keep %s for several nodes: %w", a.name, err)
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = io.Copy(file, a.File)
	}
	if err != nil {
		return a, errors.Join(fmt.Errorf("keep %s for several nodes: %w", a.name, err), file.Close())
	}
	return imageArchive{File: file, name: a.name}, nil
}

// read returns the archive as a node takes it. xz and bzip2 are unpacked here, since an xz file says how
// much memory that takes, and on a node the memory would be PID 1's.
func (a imageArchive) read() (io.Reader, error) {
	if a.start >= 0 {
		if _, err := a.Seek(a.start, io.SeekStart); err != nil {
			return nil, a.unreadable(err)
		}
	}
	buffered := bufio.NewReaderSize(a.File, 256<<10)
	head, err := buffered.Peek(xz.HeaderLen)
	switch {
	case errors.Is(err, io.EOF): // too short for either, as the node will say
		return bytes.NewReader(head), nil
	case err != nil:
		return nil, a.unreadable(err)
	case xz.ValidHeader(head):
		plain, err := xz.NewReader(buffered)
		if err != nil {
			return nil, a.unreadable(err)
		}
		return plain, nil
	case bytes.HasPrefix(head, []byte("BZh")) && bytes.HasPrefix(head[4:], []byte("1AY&SY")):
		return bzip2.NewReader(buffered), nil
	}
	return buffered, nil
}

func (a imageArchive) unreadable(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s ends too soon; was it copied whole?", a.name)
	}
	return fmt.Errorf("read %s: %w", a.name, err)
}
