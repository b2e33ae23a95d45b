// Package filetree reads a directory tree that somebody else may be changing, and builds one from a stream.
//
// A [Tree] reads by descriptors. It follows no symbolic link, crosses no mount, and opens no FIFO or device, so nothing
// in the tree can lead it outside. A [Writer] turns entries and their data into a stream, and [Extract] turns any such
// stream, however hostile, into files below one directory. None of them keeps anything in memory for each file.
//
// Owners, modes, times of access and modification, links, extended attributes (which include ACLs and capabilities),
// holes and any name are kept. Inode numbers, times of change and birth, and the flags of chattr are not.
package filetree

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
)

// The limits of a tree. Reading or extracting one that exceeds them is an error.
const (
	// MaxDepth is how many names a path may have. Every path that fits PATH_MAX is within it.
	MaxDepth = 2048
	// MaxPath is the length of a path, in bytes.
	MaxPath = 32 << 10
	// MaxXattrBytes is the length of all of one entry's extended attributes, with their names.
	MaxXattrBytes = 128 << 10

	// These are Linux's.
	maxName       = 255
	maxTarget     = 4095
	maxXattrValue = 64 << 10
)

// A Kind is a type of file. The values are stored in backups.
type Kind uint8

// The kinds.
const (
	Directory Kind = iota + 1
	Regular
	Symlink
	FIFO
	Socket
	CharDevice
	BlockDevice
)

func (k Kind) String() string {
	names := [...]string{"directory", "file", "symbolic link", "FIFO", "socket", "character device", "block device"}
	if k < Directory || k > BlockDevice {
		return fmt.Sprintf("kind %d", uint8(k))
	}
	return names[k-Directory]
}

// An Entry is all that is kept of a file, other than its data.
type Entry struct {
	// Path is names joined by slashes, and empty for the root. It need not be UTF-8: print it with [Quote].
	Path string
	Kind Kind
	// Mode holds the permissions, with the setuid, setgid and sticky bits, as chmod takes them.
	Mode, UID, GID uint32
	Atime, Mtime   Time
	// Size is a regular file's, Target a symbolic link's, and Device a device's. Each is zero for other kinds.
	Size   int64
	Target string
	Device uint64
	// Xattrs are sorted by name.
	Xattrs []Xattr
	// LinkGroup is 0, or a number that the hard links of one file share. A [Tree] gives the inode's number.
	LinkGroup uint64
}

// An Xattr is an extended attribute. Its value is raw bytes.
type Xattr struct{ Name, Value string }

// A Time counts from 1970. Nanoseconds alone would not reach every time that a file can be given.
type Time struct{ Sec, Nsec int64 }

// A Stamp is for noticing that a file has changed. Its times are in nanoseconds since 1970.
type Stamp struct {
	Inode              uint64
	Size, Mtime, Ctime int64
}

// Compare orders paths as a walk does: a directory comes right before its contents, and names go by their bytes.
func Compare(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
}

// Join returns the path of a name in a directory.
func Join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

// Split is the reverse of [Join].
func Split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

// Within reports whether path is dir, or lies below it.
func Within(path, dir string) bool {
	rest, found := strings.CutPrefix(path, dir)
	return found && (dir == "" || rest == "" || rest[0] == '/')
}

// Quote makes a path fit for a message: printable, and short.
func Quote(path string) string {
	const keep = 120
	if len(path) > 2*keep {
		path = path[:keep] + "..." + path[len(path)-keep:]
	}
	return fmt.Sprintf("%q", cmp.Or(path, "."))
}

// checkPath refuses a path that could lead outside a tree, or name one file in two ways.
func checkPath(path string) error {
	switch {
	case path == "":
		return nil
	case len(path) > MaxPath:
		return fmt.Errorf("the path is longer than %d bytes", MaxPath)
	case strings.Count(path, "/") >= MaxDepth:
		return fmt.Errorf("the path is nested more than %d deep", MaxDepth)
	}
	for name := range strings.SplitSeq(path, "/") {
		if name == "." || name == ".." || !isText(name, maxName) {
			return errors.New("the path has a name that no file can have")
		}
	}
	return nil
}

// isText reports whether the kernel would take s as a whole.
func isText(s string, limit int) bool {
	return s != "" && len(s) <= limit && strings.IndexByte(s, 0) < 0
}

// Check returns an error for an entry that no file within the limits could have.
func (e Entry) Check() error {
	if err := e.check(); err != nil {
		return fmt.Errorf("%s: %w", Quote(e.Path), err)
	}
	return nil
}

func (e Entry) check() error {
	if err := checkPath(e.Path); err != nil {
		return err
	}
	switch {
	case e.Kind < Directory || e.Kind > BlockDevice:
		return fmt.Errorf("%s is unknown", e.Kind)
	case e.Path == "" && e.Kind != Directory:
		return errors.New("the root is not a directory")
	case e.Mode > 0o7777:
		return fmt.Errorf("%#o is not a mode", e.Mode)
	case e.UID == math.MaxUint32 || e.GID == math.MaxUint32: // chown would take that for "leave it to root"
		return errors.New("it has no owner or no group")
	case !e.Atime.valid() || !e.Mtime.valid():
		return errors.New("a time is out of range")
	case e.Size < 0 || e.Size > 0 && e.Kind != Regular:
		return fmt.Errorf("a %s cannot have the size %d", e.Kind, e.Size)
	case e.Kind == Symlink && !isText(e.Target, maxTarget), e.Kind != Symlink && e.Target != "":
		return fmt.Errorf("a %s cannot have that target", e.Kind)
	case e.Device > math.MaxUint32, e.Device != 0 && e.Kind != CharDevice && e.Kind != BlockDevice:
		return fmt.Errorf("a %s cannot have the device number %d", e.Kind, e.Device)
	case e.LinkGroup != 0 && e.Kind == Directory:
		return errors.New("a directory cannot have hard links")
	}
	return checkXattrs(e.Xattrs)
}

func (t Time) valid() bool { return t.Nsec >= 0 && t.Nsec < 1e9 }

var errXattrsTooLarge = fmt.Errorf("its extended attributes are larger than %d KiB", MaxXattrBytes>>10)

func checkXattrs(xattrs []Xattr) error {
	total := 0
	for i, x := range xattrs {
		if !isText(x.Name, maxName) || len(x.Value) > maxXattrValue || i > 0 && x.Name <= xattrs[i-1].Name {
			return fmt.Errorf("the extended attribute %s is malformed or out of order", Quote(x.Name))
		}
		total += len(x.Name) + len(x.Value)
	}
	if total > MaxXattrBytes {
		return errXattrsTooLarge
	}
	return nil
}
