package filetree

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Extract builds the tree of a stream in dir, which must be empty, and out of the reach of other processes. It gives
// dir the root's metadata. Whatever the stream holds, it touches nothing else. It does not sync, and after an error it
// leaves what it has built.
func Extract(ctx context.Context, dir string, r io.Reader) error {
	x, err := NewExtractor(dir)
	if err != nil {
		return err
	}
	defer x.Close()
	if err := Read(r, cancellable{ctx.Err, x}); err != nil {
		return err
	}
	return x.Finish()
}

// cancellable is a Receiver that stops once stopped returns an error.
type cancellable struct {
	stopped func() error
	to      Receiver
}

func (c cancellable) Entry(e Entry) error {
	if err := c.stopped(); err != nil {
		return err
	}
	return c.to.Entry(e)
}

func (c cancellable) Data(offset int64, data []byte) error {
	if err := c.stopped(); err != nil {
		return err
	}
	return c.to.Data(offset, data)
}

// An Extractor is the [Receiver] behind [Extract], for a caller that wants a say in each step. It checks what it is
// given, and must not be used after an error, except to close it.
type Extractor struct {
	sequence sequence
	// dirs are those from the root to the last entry. Each gets its metadata when it is left: its contents would change
	// its times, and inherit its default ACL.
	dirs []pending
	// file is the last entry, if that is a regular file that takes data.
	file *pending
	// written is where that file ends so far.
	written int64
	// xattrBytes is what the attributes of dirs take.
	xattrBytes int
	// links is a directory in the root, since no hard link can leave a project quota. It has one for each group.
	links     int
	linksName string
}

// maxPendingXattrs bounds the attributes of directories that lie one within the other. On ext4, no tree reaches it.
const maxPendingXattrs = 16 << 20

// pending is an open file or directory that lacks its metadata.
type pending struct {
	fd    int
	entry Entry
}

// NewExtractor returns an Extractor for a directory, of which it asks what [Extract] does.
func NewExtractor(dir string) (*Extractor, error) {
	root, err := openAt(unix.AT_FDCWD, dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	x := &Extractor{dirs: []pending{{fd: root}}, links: -1}
	if err := prepareRoot(root); err != nil {
		x.Close()
		return nil, fmt.Errorf("extract into %s: %w", dir, err)
	}
	return x, nil
}

func prepareRoot(root int) error {
	buffer := make([]byte, 1<<10)
	n, err := unix.ReadDirent(root, buffer)
	if err != nil {
		return err
	}
	if _, count, _ := unix.ParseDirent(buffer[:n], 1, nil); count > 0 {
		return unix.ENOTEMPTY
	}
	for _, name := range []string{accessACL, defaultACL} { // It may have inherited them.
		err := unix.Fremovexattr(root, name)
		if err != nil && !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.ENOTSUP) {
			return err
		}
	}
	return nil
}

// Entry makes a file of any kind.
func (x *Extractor) Entry(e Entry) error {
	if err := e.Check(); err != nil {
		return malformed(err)
	}
	if err := x.finishFile(); err != nil {
		return err
	}
	if err := x.sequence.entry(e); err != nil {
		return malformed(err)
	}
	if e.Path == "" {
		x.dirs[0].entry = e
		x.xattrBytes = xattrBytes(e)
		return nil
	}
	if err := x.leave(strings.Count(e.Path, "/") + 1); err != nil {
		return err
	}
	// The directories' paths become parts of this one, so that a deep tree does not hold a copy for each.
	for i := range x.dirs {
		x.dirs[i].entry.Path = e.Path[:len(x.dirs[i].entry.Path)]
	}
	_, name := Split(e.Path)
	if err := x.create(x.dirs[len(x.dirs)-1].fd, name, e); err != nil {
		return failure("make the "+e.Kind.String(), e.Path, err)
	}
	return nil
}

// create makes an entry under a name that must be new, so it never goes through a link.
func (x *Extractor) create(dir int, name string, e Entry) error {
	if e.Kind == Directory {
		return x.enter(dir, name, e)
	}
	if e.LinkGroup == 0 {
		return x.createFile(dir, name, e)
	}
	if err := x.makeLinksDir(); err != nil {
		return err
	}
	// Entries that cannot be the same file are kept apart, so that none gets another's content.
	group := fmt.Sprintf("%x-%d-%x-%x.%x", e.LinkGroup, e.Kind, e.Size, e.Mtime.Sec, e.Mtime.Nsec)
	switch err := unix.Linkat(x.links, group, dir, name, 0); {
	case errors.Is(err, unix.EMLINK): // The file has room for its last link only in place of ours.
		return unix.Renameat2(x.links, group, dir, name, unix.RENAME_NOREPLACE)
	case !errors.Is(err, unix.ENOENT):
		return err
	}
	if err := x.createFile(dir, name, e); err != nil {
		return err
	}
	return unix.Linkat(dir, name, x.links, group, 0)
}

func (x *Extractor) createFile(dir int, name string, e Entry) error {
	var err error
	switch e.Kind {
	case Regular:
		fd, err := openAt(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0)
		if err == nil {
			x.file, x.written = &pending{fd, e}, 0
		}
		return err
	case Symlink:
		err = unix.Symlinkat(e.Target, dir, name)
	default:
		err = unix.Mknodat(dir, name, fileTypes[e.Kind]|0o600, int(e.Device))
	}
	if err != nil {
		return err
	}
	fd, err := beneath(dir, name, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return setMetadata(fd, e)
}

func (x *Extractor) enter(dir int, name string, e Entry) error {
	if x.xattrBytes += xattrBytes(e); x.xattrBytes > maxPendingXattrs {
		return fmt.Errorf("it and those above it have over %d MiB of extended attributes", maxPendingXattrs>>20)
	}
	fd, err := makeDir(dir, name)
	if err != nil {
		return err
	}
	x.dirs = append(x.dirs, pending{fd, e})
	return nil
}

func makeDir(dir int, name string) (int, error) {
	if err := unix.Mkdirat(dir, name, 0o700); err != nil {
		return -1, err
	}
	return beneath(dir, name, unix.O_DIRECTORY)
}

func xattrBytes(e Entry) (total int) {
	for _, x := range e.Xattrs {
		total += len(x.Name) + len(x.Value) + nameOverhead
	}
	return total
}

// makeLinksDir chooses a name that no stream can guess.
func (x *Extractor) makeLinksDir() (err error) {
	if x.links < 0 {
		x.linksName = ".links-" + rand.Text()
		x.links, err = makeDir(x.dirs[0].fd, x.linksName)
	}
	return err
}

// Data writes to the last entry.
func (x *Extractor) Data(offset int64, data []byte) error {
	if err := x.sequence.data(offset, len(data)); err != nil {
		return malformed(err)
	}
	for x.file != nil && len(data) > 0 { // A further hard link has its data already.
		n, err := unix.Pwrite(x.file.fd, data, offset)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return failure("write", x.file.entry.Path, err)
		}
		offset, data = offset+int64(n), data[n:]
		x.written = offset
	}
	return nil
}

// Discards reports whether the last entry's data is not needed, because that is a further hard link.
func (x *Extractor) Discards() bool { return x.file == nil }

func (x *Extractor) finishFile() error {
	file := x.file
	if file == nil {
		return nil
	}
	if x.written < file.entry.Size {
		if err := unix.Ftruncate(file.fd, file.entry.Size); err != nil {
			return failure("set the size of", file.entry.Path, err)
		}
	}
	x.file = nil
	return file.finish()
}

// leave finishes the innermost directories, until depth are left.
func (x *Extractor) leave(depth int) error {
	for len(x.dirs) > depth {
		last := len(x.dirs) - 1
		dir := x.dirs[last]
		x.dirs[last], x.dirs = pending{}, x.dirs[:last]
		x.xattrBytes -= xattrBytes(dir.entry)
		if err := dir.finish(); err != nil {
			return err
		}
	}
	return nil
}

func (p pending) finish() error {
	err := setMetadata(p.fd, p.entry)
	if closeErr := unix.Close(p.fd); err == nil {
		err = closeErr
	}
	if err != nil {
		return failure("finish", p.entry.Path, err)
	}
	return nil
}

// Finish completes the tree, after its last entry.
func (x *Extractor) Finish() error {
	if err := x.sequence.end(x.sequence.entries); err != nil {
		return malformed(err)
	}
	if err := x.finishFile(); err != nil {
		return err
	}
	if x.links >= 0 {
		if err := os.RemoveAll(procPath(x.dirs[0].fd) + "/" + x.linksName); err != nil {
			return fmt.Errorf("remove the list of hard links: %w", err)
		}
	}
	return x.leave(0)
}

// Close releases what is open. It finishes nothing.
func (x *Extractor) Close() {
	for _, dir := range x.dirs {
		_ = unix.Close(dir.fd)
	}
	if x.file != nil {
		_ = unix.Close(x.file.fd)
	}
	if x.links >= 0 {
		_ = unix.Close(x.links)
	}
	*x = Extractor{links: -1}
}
