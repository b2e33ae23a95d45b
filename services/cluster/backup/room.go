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

// scratchFile returns a file with no name, in a directory that has room for size bytes.
func scratchFile(dir string, size int64) (*os.File, error) {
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

// placeCopy returns a scratch file for a copy of a database. It prefers the database's own disk. If that is too small
// it takes the state partition, where it must also leave room for a backup that is yet to be written.
func (k Archiver) placeCopy(beside string, size, backup int64) (*os.File, error) {
	if f, err := scratchFile(beside, size); err == nil {
		return f, nil
	}
	return scratchFile(k.State, size+backup)
}

// A guardedWriter stops before its disk is full, and when its context ends.
type guardedWriter struct {
	ctx  context.Context
	file *os.File
}

func (c guardedWriter) Write(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	if err := checkRoom(c.file, int64(len(p))); err != nil {
		// Package backupfile tells a failure to write from a fault in the backup by this type.
		return 0, &os.PathError{Op: "write to", Path: c.file.Name(), Err: err}
	}
	return c.file.Write(p)
}
