package erofs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// writers is how many files are written at once. It is more than most need for decompression, because a writer
// spends much of its time waiting for the disk.
const writers = 8

// Unpack makes the empty directory dir hold the filesystem at the start of image, and syncs it to disk.
//
// Everything belongs to uid and gid and has the mode that the image gives, including dir itself. Times are not kept,
// and hard links become copies. Nothing is written outside dir. After an error, dir may hold a part of the files.
func Unpack(image []byte, dir string, uid, gid int) error {
	files, err := list(image)
	if err != nil {
		return fmt.Errorf("read the EROFS filesystem: %w", err)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := (destination{root: root, uid: uid, gid: gid}).fill(files); err != nil {
		return fmt.Errorf("unpack the EROFS filesystem into %s: %w", dir, err)
	}
	return nil
}

type destination struct {
	root     *os.Root
	uid, gid int
}

func (d destination) fill(files []file) error {
	present, err := fs.ReadDir(d.root.FS(), ".")
	if err != nil {
		return err
	}
	if len(present) > 0 {
		return errors.New("the directory is not empty")
	}
	byType := map[fs.FileMode][]file{}
	for _, f := range files {
		byType[f.mode.Type()] = append(byType[f.mode.Type()], f)
	}
	directories, links, regular := byType[fs.ModeDir], byType[fs.ModeSymlink], byType[0]

	for _, f := range directories[1:] { // The first is the root.
		if err := d.root.Mkdir(f.path, 0o700); err != nil {
			return err
		}
	}
	if err := d.writeFiles(regular); err != nil {
		return err
	}
	// Links come after the files, so that nothing is written through one.
	for _, f := range links {
		if err := d.link(f); err != nil {
			return err
		}
	}
	// A directory's mode or owner may shut us out, so it is set after those of its content.
	for _, f := range slices.Backward(directories) {
		if err := d.finishDirectory(f); err != nil {
			return err
		}
	}
	return nil
}

// writeFiles begins with the largest files, so that no core is left alone with one at the end.
func (d destination) writeFiles(files []file) error {
	slices.SortFunc(files, func(a, b file) int { return cmp.Compare(b.size, a.size) })
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(writers)
	for _, f := range files {
		if failed.Err() != nil {
			break
		}
		group.Go(func() error { return d.writeFile(f) })
	}
	return group.Wait()
}

func (d destination) writeFile(f file) error {
	out, err := d.root.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer out.Close()
	if err := writeExtents(out, f.extents); err != nil {
		return fmt.Errorf("%q: %w", f.path, err)
	}
	return d.finish(out, f.mode)
}

func (d destination) link(f file) error {
	var target strings.Builder
	if err := writeExtents(&target, f.extents); err != nil {
		return fmt.Errorf("%q: %w", f.path, err)
	}
	if err := d.root.Symlink(target.String(), f.path); err != nil {
		return err
	}
	return d.root.Lchown(f.path, d.uid, d.gid)
}

func (d destination) finishDirectory(f file) error {
	dir, err := d.root.Open(f.path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return d.finish(dir, f.mode)
}

// finish sets the owner before the mode, because a change of owner clears the setuid and setgid bits.
func (d destination) finish(f *os.File, mode fs.FileMode) error {
	if err := f.Chown(d.uid, d.gid); err != nil {
		return err
	}
	if err := f.Chmod(mode); err != nil {
		return err
	}
	return f.Sync()
}
