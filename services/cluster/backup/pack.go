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

// zeroFilled ends the [backupfile.Header.Raw] of a backup in which some blocks could not be read.
const zeroFilled = "; blocks that the disk could not read are zeros"

// isDiskError reports whether a read failed because of what is on the disk. ext4 returns the last two errors when
// its own records are damaged.
func isDiskError(err error) bool {
	return errors.Is(err, unix.EIO) || errors.Is(err, unix.EBADMSG) || errors.Is(err, unix.EUCLEAN)
}

// asDamage turns an error of the disk into an [etcd.Damage]. It is only for reading etcd's own files. A failure to
// write a copy says nothing about them.
func asDamage(err error) error {
	if isDiskError(err) {
		return etcd.Damage(err.Error())
	}
	return err
}

// A damageReader reads one of etcd's files, and reports its bad sectors as [etcd.Damage].
type damageReader struct{ file io.Reader }

func (s damageReader) Read(p []byte) (int, error) {
	n, err := s.file.Read(p)
	return n, asDamage(err)
}

// pack writes a file or a directory as a tar archive. It puts zeros for the blocks that it cannot read, and reports
// whether there were any.
func pack(out io.Writer, root string) (holes bool, err error) {
	w := tar.NewWriter(out)
	err = walkFiles(root, func(path string, info fs.FileInfo) error {
		header, err := tar.FileInfoHeader(info, "")
		if err != nil {
			return err
		}
		header.Name, err = filepath.Rel(filepath.Dir(root), path)
		if err != nil {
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
	if _, err := in.ReadAt(chunk, at); !isDiskError(err) {
		return false, err
	}
	for part := range slices.Chunk(chunk, block) {
		if n, err := in.ReadAt(part, at); isDiskError(err) {
			clear(part[n:])
			holes = true
		} else if err != nil {
			return false, err
		}
		at += block
	}
	return holes, nil
}
