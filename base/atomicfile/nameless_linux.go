package atomicfile

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Nameless returns a new file on the filesystem of dir. Unless it is given a [Name], nothing of it outlasts its
// closing, or a power cut.
func Nameless(dir string) (*os.File, error) { return os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600) }

// Name puts a [Nameless] file at a path that is free.
func Name(f *os.File, path string) error {
	if err := f.Sync(); err != nil {
		return err
	}
	self := fmt.Sprint("/proc/self/fd/", f.Fd())
	if err := unix.Linkat(unix.AT_FDCWD, self, unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW); err != nil {
		return os.NewSyscallError("name "+path, err)
	}
	return SyncDir(filepath.Dir(path))
}
