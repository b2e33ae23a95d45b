package volumedir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/storage/quota"
)

// workPrefix begins a work directory's name, and can begin no volume's. The name ends in [quota.Unfinished], so every
// release passes over it.
const workPrefix = "_restoring-"

// The names in a work directory.
const (
	// treeName is the new tree, and after an exchange the volume that it has replaced.
	treeName           = "tree"
	planName           = "plan.json"
	recordName         = "record.json"
	replacedRecordName = "replaced-record.json"
)

// A plan says what is to be done with a tree that is whole.
type plan struct {
	Name         string `json:"name"`
	ReplacedName string `json:"replacedName,omitempty"`
	// Inode is the new tree's.
	Inode uint64 `json:"inode"`
}

var planFormat = atomicfile.Format[plan]{Name: "keelson-volume-restore", Version: 1}

// work is a work directory whose lock is held.
type work struct {
	dir  string
	lock *os.File
}

func (w work) path(name string) string { return filepath.Join(w.dir, name) }
func (w work) unlock()                 { w.lock.Close() }

// newWork holds the lock of the volumes' directory, so that no sweep finds the new one before that is locked.
func newWork(volumes string) (work, error) {
	outer, err := lockDir(volumes, unix.LOCK_EX)
	if err != nil {
		return work{}, err
	}
	defer outer.Close()
	dir := filepath.Join(volumes, workPrefix+rand.Text()+quota.Unfinished)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return work{}, err
	}
	lock, err := lockDir(dir, unix.LOCK_EX)
	return work{dir, lock}, err
}

// Sweep settles the restores in a directory of volumes that were interrupted. It finishes one whose volume has got its
// name, removes any other, and leaves those that are running.
func Sweep(volumes string) error {
	entries, err := os.ReadDir(volumes)
	errs := []error{err}
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), workPrefix) {
			continue
		}
		if err := sweepOne(volumes, entry.Name()); err != nil {
			errs = append(errs, fmt.Errorf("the interrupted restore in %s: %w", entry.Name(), err))
		}
	}
	return errors.Join(errs...)
}

func sweepOne(volumes, name string) error {
	outer, err := lockDir(volumes, unix.LOCK_EX)
	if err != nil {
		return err
	}
	w := work{dir: filepath.Join(volumes, name)}
	w.lock, err = lockDir(w.dir, unix.LOCK_EX|unix.LOCK_NB)
	outer.Close()
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer w.unlock()
	return w.settle()
}

// settle finishes or discards a restore, and can be cut short at any step. With a plan that it cannot read it does
// neither, since the tree may then be the volume that was replaced.
func (w work) settle() error {
	p, err := planFormat.Load(w.path(planName))
	if errors.Is(err, fs.ErrNotExist) {
		return w.remove()
	}
	if err != nil {
		return err
	}
	inode, err := inodeOf(w.path(treeName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err != nil || inode != p.Inode {
		if err := w.finish(p); err != nil {
			return err
		}
	}
	// The plan goes first, or a tree that has been removed would pass for one that has got its name.
	if err := os.Remove(w.path(planName)); err != nil {
		return err
	}
	if err := w.lock.Sync(); err != nil {
		return err
	}
	return w.remove()
}

// finish moves out what is left to move, once the new tree has its name.
func (w work) finish(p plan) error {
	volumes := filepath.Dir(w.dir)
	for _, move := range []struct {
		from, name, suffix string
		how                uint
	}{
		{recordName, p.Name, RecordSuffix, 0},
		{treeName, p.ReplacedName, "", unix.RENAME_NOREPLACE},
		{replacedRecordName, p.ReplacedName, RecordSuffix, 0},
	} {
		if _, err := os.Lstat(w.path(move.from)); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := checkName(move.name); err != nil {
			return err
		}
		if err := rename(w.path(move.from), filepath.Join(volumes, move.name+move.suffix), move.how); err != nil {
			return err
		}
	}
	return nil
}

// remove is for a work directory with no plan.
func (w work) remove() error { return os.RemoveAll(w.dir) }

// rename returns when both directories are on the disk.
func rename(from, to string, how uint) error {
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, how)
	if errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("%w: there is a directory %s already", ErrExists, filepath.Base(to))
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	if err := atomicfile.SyncDir(filepath.Dir(to)); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(from))
}

// lockDir takes a lock, which lasts until the file is closed or the process ends.
func lockDir(path string, how int) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(dir.Fd()), how)
		if err == nil {
			return dir, nil
		}
		if !errors.Is(err, unix.EINTR) {
			dir.Close()
			return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
		}
	}
}

func inodeOf(path string) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return 0, &fs.PathError{Op: "examine", Path: path, Err: err}
	}
	return stat.Ino, nil
}
