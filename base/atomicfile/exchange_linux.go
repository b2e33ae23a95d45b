package atomicfile

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Exchange swaps the names of two files or directories in one step. It first flushes their whole filesystem.
func Exchange(a, b string) error {
	dir, err := os.Open(filepath.Dir(a))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return os.NewSyscallError("flush "+a, err)
	}
	if err := unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE); err != nil {
		return os.NewSyscallError("exchange "+b, err)
	}
	if err := dir.Sync(); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(b))
}
