package inspect

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

const maxFiles = 10000

// Files lists a folder, or describes one file.
func Files(path string) (rows []*nodev1.File, err error) {
	paths := []string{path}
	if dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
		defer dir.Close()
		if paths, err = dir.Readdirnames(maxFiles + 1); len(paths) > maxFiles {
			return nil, fmt.Errorf("%s holds more than %d files", path, maxFiles)
		} else if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		slices.Sort(paths)
		for i, name := range paths {
			paths[i] = filepath.Join(path, name)
		}
	} else if !errors.Is(err, unix.ENOTDIR) {
		return nil, err
	}
	for _, file := range paths {
		if info, err := os.Lstat(file); err == nil { // or it has gone meanwhile
			target, _ := os.Readlink(file)
			rows = append(
				rows,
				&nodev1.File{
					Name:      text(info.Name()),
					Mode:      info.Mode().String(),
					SizeBytes: info.Size(),
					Modified:  info.ModTime().UTC().Format(time.RFC3339),
					Target:    text(target),
				},
			)
		}
	}
	return rows, nil
}

// ErrPrivate is returned for a file that may hold a secret.
var ErrPrivate = errors.New(`only plain files that any user could read are shown; use "keelson debug" for others`)

// Open opens a plain file that any user could read. It judges the file that it holds, so no link can mislead it.
func Open(path string) (*os.File, error) {
	handle, err := os.OpenFile(path, unix.O_PATH, 0) // which does not wake a device
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	self := fmt.Sprint("/proc/self/fd/", handle.Fd())
	held, err1 := handle.Stat()
	actual, err2 := os.Readlink(self)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	// One in a container's mounts has no such path here.
	found, err := os.Stat(actual)
	public := err == nil && os.SameFile(held, found) && held.Mode().IsRegular() && held.Mode()&0o004 != 0
	for dir := actual; public && dir != "/"; {
		dir = filepath.Dir(dir)
		info, err := os.Stat(dir)
		public = err == nil && (dir == "/" || info.Mode()&0o001 != 0)
	}
	if !public {
		return nil, &fs.PathError{Op: "read", Path: path, Err: ErrPrivate}
	}
	return os.OpenFile(self, os.O_RDONLY|unix.O_NONBLOCK, 0)
}
