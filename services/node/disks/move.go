package disks

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// resolve returns where the link at home leads, or home if it is no link.
func resolve(home string) (string, error) {
	target, err := os.Readlink(home)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, fs.ErrNotExist) {
		return home, nil
	}
	return target, err
}

// move puts the directory that home stands for at to. Before and afterwards, home is either that directory or a link
// to it. One exchange of names commits the move, so a power cut leaves the old place in force or the new.
func move(home, to string) error {
	from, err := resolve(home)
	if err != nil {
		return err
	}
	// What a power cut may have left here is a link, a copy that never came into force, or data that a whole copy has
	// replaced. None of those is needed.
	next := home + ".next"
	if err := os.RemoveAll(next); err != nil {
		return err
	}
	if from == to {
		return nil
	}
	if to == home {
		err = copyWhole(next, from)
	} else {
		err = copyAndLink(next, to, from)
	}
	if err != nil {
		return err
	}
	if err := atomicfile.Exchange(next, home); err != nil {
		return err
	}
	if from != home {
		if err := os.RemoveAll(from); err != nil {
			return err
		}
	}
	return os.RemoveAll(next)
}

// copyAndLink gives the copy its name only once it is whole, so whatever else has that name is somebody's data.
func copyAndLink(link, to, from string) error {
	if err := os.Symlink(to, link); err != nil {
		return err
	}
	if err := os.MkdirAll(from, 0o700); err != nil {
		return err
	}
	if err := setAside(to); err != nil {
		return err
	}
	partial := to + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	if err := copyWhole(partial, from); err != nil {
		return err
	}
	return atomicfile.Rename(partial, to)
}

// copyWhole durably copies a directory. If that fails, it leaves nothing at to.
func copyWhole(to, from string) error {
	if err := copyDir(to, from); err != nil {
		cleanErr := os.RemoveAll(to)
		return errors.Join(err, cleanErr)
	}
	return atomicfile.SyncDir(filepath.Dir(to))
}

func copyDir(to, from string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	if err := os.Mkdir(to, 0o700); err != nil {
		return err
	}
	for _, entry := range entries {
		copyEntry := copyFile
		if entry.Type() == fs.ModeDir {
			copyEntry = copyDir
		}
		if err := copyEntry(filepath.Join(to, entry.Name()), filepath.Join(from, entry.Name())); err != nil {
			return err
		}
	}
	return atomicfile.SyncDir(to)
}

func copyFile(to, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err := io.Copy(target, source); err != nil {
		return errors.Join(err, target.Close())
	}
	return errors.Join(target.Sync(), target.Close())
}
