package backup

import (
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// Spare is what a backup or an undo file must leave free on a disk, so that etcd can go on writing.
const Spare = 256 << 20

// checkRoom reports whether size more bytes fit beside a file.
func checkRoom(f *os.File, size int64) error {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &disk); err != nil {
		return fmt.Errorf("measure %s: %w", f.Name(), err)
	}
	if free := int64(disk.Bavail) * disk.Bsize; free < size+Spare {
		return fmt.Errorf(`%s has only %d MiB free, and needs %d; make room with "keelson backups delete"`,
			f.Name(), free>>20, (size+Spare)>>20+1)
	}
	return nil
}

// scratch returns a file with no name, in a folder that has room for size bytes.
func scratch(dir string, size int64) (*os.File, error) {
	f, err := atomicfile.Nameless(dir)
	if err != nil {
		return nil, err
	}
	if err := checkRoom(f, size); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// placeCopy returns a scratch file for a copy of a database: beside it, or else on the state partition, since a
// further disk may be too small. There it must also leave room for a backup that is yet to be written.
func (k Keeper) placeCopy(beside string, size, backup int64) (*os.File, error) {
	if f, err := scratch(beside, size); err == nil {
		return f, nil
	}
	return scratch(k.State, size+backup)
}

// A careful writer stops before its disk is full, and when its context ends.
type careful struct {
	ctx  context.Context
	file *os.File
}

func (c careful) Write(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	if err := checkRoom(c.file, int64(len(p))); err != nil {
		// That is how package archive tells a failure to write from a fault of the backup.
		return 0, &os.PathError{Op: "write to", Path: c.file.Name(), Err: err}
	}
	return c.file.Write(p)
}
