package images

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/ulikunitz/xz"

	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/cli/ui"
)

// An archive is a file of images, which may have to be read once for each node.
type archive struct {
	*os.File
	name string
	// start is where the archive begins in the file. It is negative in a pipe, which is read only once.
	start int64
}

// openArchive opens a file, or standard input for "-", to be read so many times.
func openArchive(path string, readings int) (archive, error) {
	file, err := openInput(path)
	if err != nil {
		return archive{}, err
	}
	a := archive{File: file, name: infile.Name(path), start: -1}
	info, err := a.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = fmt.Errorf(`%s is a directory; pack an OCI layout with "tar -C %[1]s -cf FILE ."`, a.name)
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

func openInput(path string) (*os.File, error) {
	if path != "-" {
		return os.Open(path)
	}
	if ui.IsTerminal(os.Stdin) {
		return nil, errors.New(`standard input is a terminal; pipe an archive in, as from "docker save"`)
	}
	return os.Stdin, nil
}

// spool copies a pipe to a temporary file, which can be read again.
func (a archive) spool() (archive, error) {
	file, err := outfile.Nameless()
	if err != nil {
		return a, fmt.Errorf("keep %s for several nodes: %w", a.name, err)
	}
	if _, err := io.Copy(file, a.File); err != nil {
		file.Close()
		return a, fmt.Errorf("keep %s for several nodes: %w", a.name, err)
	}
	return archive{File: file, name: a.name}, nil
}

// read returns the archive as a node takes it. xz and bzip2 are unpacked here, since an xz file says how
// much memory that takes, and on a node the memory would be PID 1's.
func (a archive) read() (io.Reader, error) {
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

func (a archive) unreadable(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s ends too soon; was it copied whole?", a.name)
	}
	return fmt.Errorf("read %s: %w", a.name, err)
}
