package filetree

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrNotRegular is for an attempt to open anything but a regular file.
var ErrNotRegular = errors.New("it is not a regular file")

// fileTypes are the kernel's bits for each kind.
var fileTypes = [...]uint32{
	Directory:   unix.S_IFDIR,
	Regular:     unix.S_IFREG,
	Symlink:     unix.S_IFLNK,
	FIFO:        unix.S_IFIFO,
	Socket:      unix.S_IFSOCK,
	CharDevice:  unix.S_IFCHR,
	BlockDevice: unix.S_IFBLK,
}

// An Item is a file of any kind that has been found in a tree. Until it is closed it stays the same inode, whatever
// happens to its name.
type Item struct {
	Entry
	// Stamp was taken before the rest was read.
	Stamp Stamp
	fd    int
}

func newItem(dir int, name, path string) (*Item, error) {
	fd, err := beneath(dir, name, 0)
	if err != nil {
		return nil, failure("find", path, err)
	}
	item := &Item{Entry: Entry{Path: path}, fd: fd}
	if err := item.Refresh(); err != nil {
		item.Close()
		return nil, err
	}
	return item, nil
}

// Close is for an item from [Tree.Find]. Its fields stay valid.
func (i *Item) Close() {
	_ = unix.Close(i.fd) // nothing can have been written
	i.fd = -1
}

// Refresh reads the item's entry and stamp again.
func (i *Item) Refresh() error {
	entry, stamp, err := describe(i.fd, i.Path)
	if err != nil {
		return err
	}
	i.Entry, i.Stamp = entry, stamp
	return nil
}

// ProcPath returns a short path that leads to this very inode, for calls such as inotify_add_watch that take no
// descriptor. The call must follow links.
func (i *Item) ProcPath() string { return procPath(i.fd) }

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// Open opens a regular file for reading. The file outlives the item. If another process has a write lease on it, Open
// waits until that gives way, or until the kernel ends the lease.
func (i *Item) Open() (*File, error) {
	if i.Kind != Regular {
		return nil, failure("open", i.Path, ErrNotRegular)
	}
	fd, err := openToRead(unix.AT_FDCWD, i.ProcPath(), 0)
	if err != nil {
		return nil, failure("open", i.Path, err)
	}
	return &File{File: os.NewFile(uintptr(fd), Quote(i.Path)), path: i.Path}, nil
}

// A File is a regular file that is open for reading. Read it with ReadAt, since [File.Ranges] moves its offset.
type File struct {
	*os.File
	path string
}

// Describe returns the file's present entry and stamp, under the path by which it was found.
func (f *File) Describe() (Entry, Stamp, error) { return describe(int(f.Fd()), f.path) }

// Stamp returns the file's present stamp.
func (f *File) Stamp() (Stamp, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &stat); err != nil {
		return Stamp{}, failure("examine", f.path, err)
	}
	return stampOf(&stat), nil
}

// A Range is a part of a file.
type Range struct{ Offset, Size int64 }

// Ranges yields the parts of the file's first size bytes that are not holes, in order. An error is the last thing that
// it yields.
func (f *File) Ranges(size int64) iter.Seq2[Range, error] {
	return func(yield func(Range, error) bool) {
		for offset := int64(0); offset < size; {
			start, end, err := nextData(int(f.Fd()), offset)
			if errors.Is(err, unix.ENXIO) { // Only a hole is left, or the file has shrunk.
				return
			}
			if err != nil {
				yield(Range{}, failure("find the data of", f.path, err))
				return
			}
			end = min(end, size)
			if start < end && !yield(Range{start, end - start}, nil) {
				return
			}
			offset = max(end, start+1) // The two are equal if a hole has just been punched there.
		}
	}
}

func nextData(fd int, offset int64) (start, end int64, err error) {
	if start, err = unix.Seek(fd, offset, unix.SEEK_DATA); err != nil {
		return 0, 0, err
	}
	end, err = unix.Seek(fd, start, unix.SEEK_HOLE)
	return start, end, err
}

func stampOf(stat *unix.Stat_t) Stamp {
	return Stamp{Inode: stat.Ino, Size: stat.Size, Mtime: stat.Mtim.Nano(), Ctime: stat.Ctim.Nano()}
}

func describe(fd int, path string) (Entry, Stamp, error) {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	if err != nil {
		return Entry{}, Stamp{}, failure("examine", path, err)
	}
	e := Entry{
		Path:  path,
		Kind:  Kind(slices.Index(fileTypes[:], stat.Mode&unix.S_IFMT)),
		Mode:  stat.Mode &^ unix.S_IFMT,
		UID:   stat.Uid,
		GID:   stat.Gid,
		Atime: Time{stat.Atim.Sec, stat.Atim.Nsec},
		Mtime: Time{stat.Mtim.Sec, stat.Mtim.Nsec},
	}
	if stat.Nlink > 1 && e.Kind != Directory {
		e.LinkGroup = stat.Ino
	}
	switch e.Kind {
	case Regular:
		e.Size = stat.Size
	case CharDevice, BlockDevice:
		e.Device = stat.Rdev
	case Symlink:
		if e.Target, err = readTarget(fd); err != nil {
			return Entry{}, Stamp{}, failure("read the link", path, err)
		}
	}
	if e.Xattrs, err = readXattrs(procPath(fd)); err != nil {
		// The cause is not wrapped: without /proc it is ENOENT, which must not pass for a file that has vanished.
		return Entry{}, Stamp{}, fmt.Errorf("read the extended attributes of %s: %s", Quote(path), err.Error())
	}
	return e, stampOf(&stat), e.Check()
}

func readTarget(fd int) (string, error) {
	var target [maxTarget + 1]byte
	n, err := unix.Readlinkat(fd, "", target[:])
	if err != nil {
		return "", err
	}
	return string(target[:n]), nil
}

func readXattrs(path string) ([]Xattr, error) {
	list, err := readSized(func(b []byte) (int, error) { return unix.Listxattr(path, b) })
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	if err != nil || list == "" {
		return nil, err
	}
	names := strings.Split(strings.TrimSuffix(list, "\x00"), "\x00")
	slices.Sort(names)
	var xattrs []Xattr
	total := 0
	for _, name := range names {
		value, err := readSized(func(b []byte) (int, error) { return unix.Getxattr(path, name, b) })
		if errors.Is(err, unix.ENODATA) { // It has just been removed.
			continue
		}
		if err != nil {
			return nil, err
		}
		if total += len(name) + len(value); total > MaxXattrBytes {
			return nil, errXattrsTooLarge
		}
		xattrs = append(xattrs, Xattr{name, value})
	}
	return xattrs, nil
}

// readSized tries a small buffer and then the largest. Asking for the size first could fail for ever, on a value that
// keeps changing.
func readSized(read func([]byte) (int, error)) (string, error) {
	b := make([]byte, 256)
	n, err := read(b)
	if errors.Is(err, unix.ERANGE) {
		b = make([]byte, maxXattrValue)
		n, err = read(b)
	}
	if err != nil {
		return "", err
	}
	return string(b[:n]), nil
}
