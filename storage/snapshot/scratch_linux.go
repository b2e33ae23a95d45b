package snapshot

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/atomicfile"
)

const (
	// alwaysAllowed is what scratch files may take however full the disk is, so that small volumes are still captured.
	alwaysAllowed = 16 << 20
	// defaultKeepFree is a percentage of the filesystem.
	defaultKeepFree = 9
)

var errNoRoom = errors.New("the node has too little free space for the backup's scratch files")

// A room hands out scratch files, and keeps them from filling the disk.
type room struct {
	dir      string
	keepFree int64
	used     int64
}

// A scratch file has no name, so that nothing is left of it whatever ends the process.
type scratch struct {
	*bufio.Writer
	room *room
	file *os.File
	// size leaves out what is in the buffer.
	size int64
}

func (r *room) create() (*scratch, error) {
	file, err := atomicfile.Nameless(r.dir)
	if err != nil {
		return nil, err
	}
	s := &scratch{room: r, file: file}
	s.Writer = bufio.NewWriterSize(unbuffered{s}, 128<<10)
	return s, nil
}

// take counts bytes that are about to be written.
func (r *room) take(size int64) error {
	if r.used+size > alwaysAllowed {
		var stat unix.Statfs_t
		if err := unix.Statfs(r.dir, &stat); err != nil {
			return fmt.Errorf("find the free space of %s: %w", r.dir, err)
		}
		keep := cmp.Or(r.keepFree, int64(stat.Blocks)*stat.Frsize/100*defaultKeepFree)
		if int64(stat.Bavail)*stat.Frsize-size < keep {
			return fmt.Errorf("%w: they need over %d MiB, and %d MiB must stay free", errNoRoom, r.used>>20, keep>>20)
		}
	}
	r.used += size
	return nil
}

type unbuffered struct{ *scratch }

func (u unbuffered) Write(data []byte) (int, error) {
	if err := u.room.take(int64(len(data))); err != nil {
		return 0, err
	}
	u.size += int64(len(data))
	n, err := u.file.Write(data)
	if errors.Is(err, unix.ENOSPC) {
		err = fmt.Errorf("%w: %w", errNoRoom, err)
	}
	return n, err
}

// end is the offset of the next byte that is written.
func (s *scratch) end() int64 { return s.size + int64(s.Buffered()) }

func (s *scratch) close() {
	if s != nil {
		s.file.Close()
		s.room.used -= s.size
		s.size = 0
	}
}
