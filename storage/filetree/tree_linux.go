package filetree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// A Tree is a directory that is open for reading. Its methods may be called side by side.
//
// For a Tree, a mount point below the root does not exist, and neither does a path that leads through a symbolic link.
type Tree struct {
	root    int
	scratch string
}

// Open opens a directory. The names of large directories are sorted in unnamed files in scratch, which must lie outside
// the tree and should not be in memory.
func Open(dir, scratch string) (*Tree, error) {
	root, err := openAt(unix.AT_FDCWD, dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	return &Tree{root: root, scratch: scratch}, nil
}

// Close must come after all other calls have returned. Files stay open.
func (t *Tree) Close() error { return unix.Close(t.root) }

// Find returns the item at a path, which the caller must close. The error is an [fs.ErrNotExist] if there is none.
func (t *Tree) Find(path string) (*Item, error) {
	if err := checkPath(path); err != nil {
		return nil, failure("find", path, err)
	}
	// The kernel takes less than PATH_MAX at a time.
	dir, rest := t.root, path
	for len(rest) >= unix.PathMax {
		cut := strings.LastIndexByte(rest[:unix.PathMax], '/')
		next, err := beneath(dir, rest[:cut], unix.O_DIRECTORY)
		t.release(dir)
		if err != nil {
			return nil, failure("find", path, err)
		}
		dir, rest = next, rest[cut+1:]
	}
	defer t.release(dir)
	if rest == "" {
		rest = "."
	}
	return newItem(dir, rest, path)
}

func (t *Tree) release(fd int) {
	if fd != t.root {
		_ = unix.Close(fd)
	}
}

// Lookup returns what is at a path. The error is an [fs.ErrNotExist] if nothing is.
func (t *Tree) Lookup(path string) (Entry, Stamp, error) {
	item, err := t.Find(path)
	if err != nil {
		return Entry{}, Stamp{}, err
	}
	defer item.Close()
	return item.Entry, item.Stamp, nil
}

// OpenFile is [Tree.Find] and then [Item.Open].
func (t *Tree) OpenFile(path string) (*File, error) {
	item, err := t.Find(path)
	if err != nil {
		return nil, err
	}
	defer item.Close()
	return item.Open()
}

// Walk visits the item at a path and all below it, in the order of [Compare]. The path "" is the whole tree.
//
// A directory is listed only after its visit has returned, and not at all if that returns [fs.SkipDir]. What vanishes
// during the walk is left out, but the error is an [fs.ErrNotExist] if there is nothing at the path itself. An item is
// closed when its visit returns.
func (t *Tree) Walk(ctx context.Context, path string, visit func(*Item) error) error {
	item, err := t.Find(path)
	if err != nil {
		return err
	}
	w := walk{scratch: t.scratch, visit: visit, path: []byte(path)}
	return w.item(ctx, item)
}

// List is [Tree.Walk] for only what is directly in a directory.
func (t *Tree) List(ctx context.Context, dir string, visit func(*Item) error) error {
	return t.Walk(ctx, dir, func(item *Item) error {
		if item.Path == dir && item.Kind != Directory {
			return failure("list", dir, fs.ErrNotExist)
		}
		if item.Path == dir {
			return nil
		}
		if err := visit(item); err != nil {
			return err
		}
		return fs.SkipDir
	})
}

// A walk has one buffer for the paths of all directories that it is in, so that a deep tree takes little memory.
type walk struct {
	scratch string
	visit   func(*Item) error
	path    []byte
	// held is the memory that the listings of those directories take.
	held int
}

// item visits an item and all below it, and closes it.
func (w *walk) item(ctx context.Context, item *Item) error {
	defer item.Close()
	if err := ctx.Err(); err != nil {
		return err
	}
	isDir := item.Kind == Directory
	if err := w.visit(item); errors.Is(err, fs.SkipDir) {
		return nil
	} else if err != nil || !isDir {
		return err
	}
	item.Entry = Entry{} // Its path and attributes would stay in memory at every level.
	return w.contents(ctx, item.fd)
}

func (w *walk) contents(ctx context.Context, dir int) error {
	names, err := listSorted(ctx, dir, w.scratch, listingBudget-w.held)
	if err != nil {
		return failure("list", string(w.path), err)
	}
	defer names.close()
	length := len(w.path)
	w.held += names.held
	defer func() { w.path, w.held = w.path[:length], w.held-names.held }()
	for {
		name, err := names.next()
		if err != nil {
			return failure("list", string(w.path[:length]), err)
		}
		if name == "" {
			return nil
		}
		w.path = w.path[:length]
		if length > 0 {
			w.path = append(w.path, '/')
		}
		w.path = append(w.path, name...)
		item, err := newItem(dir, name, string(w.path))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		if err := w.item(ctx, item); err != nil {
			return err
		}
	}
}

// beneath returns a descriptor that names a file and cannot read it, so that no driver or FIFO notices.
func beneath(dir int, path string, flags int) (int, error) {
	const resolve = unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV
	fd, err := openAt(dir, path, flags|unix.O_PATH|unix.O_NOFOLLOW, resolve)
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EXDEV) {
		return -1, fs.ErrNotExist
	}
	return fd, err
}

// openAt opens a file. One that it makes is for its owner alone.
func openAt(dir int, path string, flags int, resolve uint64) (int, error) {
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: resolve}
	if flags&unix.O_CREAT != 0 {
		how.Mode = 0o600
	}
	for {
		fd, err := unix.Openat2(dir, path, &how)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// openToRead leaves the time of access as it is, if the caller is root or the owner.
func openToRead(dir int, path string, flags int) (int, error) {
	fd, err := openAt(dir, path, flags|unix.O_RDONLY|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) {
		return openAt(dir, path, flags|unix.O_RDONLY, 0)
	}
	return fd, err
}

func failure(action, path string, err error) error {
	return fmt.Errorf("%s %s: %w", action, Quote(path), err)
}

// unnamedFile returns a file that vanishes when it is closed. Not every filesystem has O_TMPFILE.
func unnamedFile(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, ".names-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
