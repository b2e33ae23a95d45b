package backup

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/services/cluster/etcd"
)

// block is the least that a bad sector costs, since files are read through the page cache.
const block = 4096

// zeroFilled ends the [archive.Header.Raw] of a backup that has holes.
const zeroFilled = "; blocks that the disk could not read are zeros"

// isMediumError reports whether a read failed over what is on the disk. ext4 gives the last two for its own records.
func isMediumError(err error) bool {
	return errors.Is(err, unix.EIO) || errors.Is(err, unix.EBADMSG) || errors.Is(err, unix.EUCLEAN)
}

// asDamage is for errors of reading etcd's files, and never for those of writing a copy.
func asDamage(err error) error {
	if isMediumError(err) {
		return etcd.Damage(err.Error())
	}
	return err
}

// A suspect is one of etcd's files, whose bad sectors are [etcd.Damage].
type suspect struct{ file io.Reader }

func (s suspect) Read(p []byte) (int, error) {
	n, err := s.file.Read(p)
	return n, asDamage(err)
}

// pack writes a file or a folder as a tar archive. It reports whether it put zeros for blocks that it could not read.
func pack(out io.Writer, root string) (holes bool, err error) {
	w := tar.NewWriter(out)
	err = walkFiles(root, func(path string, info fs.FileInfo) error {
		header, err := tar.FileInfoHeader(info, "")
		if err != nil {
			return err
		}
		if header.Name, err = filepath.Rel(filepath.Dir(root), path); err != nil {
			return err
		}
		if err := w.WriteHeader(header); err != nil {
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		lost, err := copyReadable(w, f, info.Size())
		holes = holes || lost
		return err
	})
	if err != nil {
		return false, err
	}
	return holes, w.Close()
}

// copyReadable copies size bytes, with zeros for each block that the disk cannot read.
func copyReadable(out io.Writer, in io.ReaderAt, size int64) (holes bool, err error) {
	buffer := make([]byte, 64*block)
	for at := int64(0); at < size; at += int64(len(buffer)) {
		chunk := buffer[:min(int64(len(buffer)), size-at)]
		lost, err := readAround(in, chunk, at)
		if err != nil {
			return false, err
		}
		holes = holes || lost
		if _, err := out.Write(chunk); err != nil {
			return false, err
		}
	}
	return holes, nil
}

// readAround fills a chunk. If that fails, it tries again block by block.
func readAround(in io.ReaderAt, chunk []byte, at int64) (holes bool, err error) {
	if _, err := in.ReadAt(chunk, at); !isMediumError(err) {
		return false, err
	}
	for part := range slices.Chunk(chunk, block) {
		if n, err := in.ReadAt(part, at); isMediumError(err) {
			clear(part[n:])
			holes = true
		} else if err != nil {
			return false, err
		}
		at += block
	}
	return holes, nil
}
