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

// Files lists a directory, or describes one file.
func Files(path string) ([]*nodev1.File, error) {
	paths, err := pathsIn(path)
	if err != nil {
		return nil, err
	}
	var rows []*nodev1.File
	for _, file := range paths {
		info, err := os.Lstat(file)
		if err != nil { // it has gone meanwhile
			continue
		}
		target, _ := os.Readlink(file) // "" unless it is a link
		rows = append(rows, &nodev1.File{
			Name:      validText(info.Name()),
			Mode:      info.Mode().String(),
			SizeBytes: info.Size(),
			Modified:  info.ModTime().UTC().Format(time.RFC3339),
			Target:    validText(target),
		})
	}
	return rows, nil
}

// pathsIn returns the sorted paths of a directory's entries, or path alone if it is no directory.
func pathsIn(path string) ([]string, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, unix.ENOTDIR) {
		return []string{path}, nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(maxFiles + 1)
	if len(names) > maxFiles {
		return nil, fmt.Errorf("%s holds more than %d files", path, maxFiles)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	slices.Sort(names)
	var paths []string
	for _, name := range names {
		paths = append(paths, filepath.Join(path, name))
	}
	return paths, nil
}

// ErrPrivate is returned for a file that may hold a secret.
var ErrPrivate = errors.New(`only plain files that any user could read are shown; use "keelson debug" for others`)

// Open opens a plain file that any user could read. It takes hold of the file first and judges that, so no link that
// is changed meanwhile can mislead it.
func Open(path string) (*os.File, error) {
	handle, err := os.OpenFile(path, unix.O_PATH, 0) // which does not wake a device
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	held, err := handle.Stat()
	if err != nil {
		return nil, err
	}
	byHandle := fmt.Sprint("/proc/self/fd/", handle.Fd())
	realPath, err := os.Readlink(byHandle)
	if err != nil {
		return nil, err
	}
	if !isPublic(held, realPath) {
		return nil, &fs.PathError{Op: "read", Path: path, Err: ErrPrivate}
	}
	return os.OpenFile(byHandle, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// isPublic reports whether any user could read a file under a path that has no links in it.
func isPublic(file fs.FileInfo, path string) bool {
	const othersRead, othersEnter = 0o004, 0o001
	found, err := os.Stat(path)
	if err != nil || !os.SameFile(file, found) { // one in a container's mounts has no such path here
		return false
	}
	if !file.Mode().IsRegular() || file.Mode()&othersRead == 0 {
		return false
	}
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		info, err := os.Stat(dir)
		if err != nil || info.Mode()&othersEnter == 0 {
			return false
		}
	}
	return true
}
