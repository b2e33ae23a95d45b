package esp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// A difference is what must change on a copy of the partition for it to equal the original.
type difference struct {
	// dirs are missing, write are missing or differ, and remove are left over. Each is in the order to do it in.
	dirs, write, remove []string
}

func (d difference) none() bool { return len(d.dirs)+len(d.write)+len(d.remove) == 0 }

// compare takes the directories at which the two are mounted.
func compare(original, copied string) (d difference, err error) {
	if _, err := os.Stat(filepath.Join(original, Loader)); err != nil {
		return d, fmt.Errorf("the boot files were not copied, since they lack the loader: %w", err)
	}
	err = fs.WalkDir(os.DirFS(original), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return d.compareDir(original, copied, name)
		case isDebris(entry.Name()):
			return nil
		}
		same, err := sameContent(filepath.Join(original, name), filepath.Join(copied, name))
		if !same {
			d.write = append(d.write, name)
		}
		return err
	})
	slices.SortStableFunc(d.write, func(a, b string) int { return turn(a) - turn(b) })
	return d, err
}

// compareDir leaves alone what firmware keeps on the partition: its own directories, and its files at the top.
func (d *difference) compareDir(original, copied, dir string) error {
	entries, err := os.ReadDir(filepath.Join(copied, dir))
	if errors.Is(err, fs.ErrNotExist) {
		d.dirs = append(d.dirs, dir)
		return nil
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if entry.IsDir() || dir == "." && !strings.HasPrefix(strings.ToLower(name), "keelson-") {
			continue
		}
		if _, err := os.Stat(filepath.Join(original, name)); errors.Is(err, fs.ErrNotExist) {
			d.remove = append(d.remove, name)
		}
	}
	return err
}

// isDebris reports whether a file is what a power cut has left of a change.
func isDebris(base string) bool {
	return strings.HasPrefix(base, ".") || slices.Contains([]string{".TMP", ".REC"}, strings.ToUpper(path.Ext(base)))
}

// turn orders the writes so that no file comes before one that it leads to: kernel images, then the loader's
// configuration, which names one, and then the loader, without which firmware passes a new disk over.
func turn(name string) int {
	switch {
	case strings.EqualFold(name, Loader):
		return 2
	case strings.EqualFold(path.Dir(name), "loader"):
		return 1
	}
	return 0
}

// sameContent returns an error only for the original. A copy that cannot be read is one to write again.
func sameContent(original, copied string) (bool, error) {
	want, err := os.Open(original)
	if err != nil {
		return false, err
	}
	defer want.Close()
	got, openErr := os.Open(copied)
	if openErr != nil {
		return false, nil
	}
	defer got.Close()
	wanted, found := make([]byte, 256<<10), make([]byte, 256<<10)
	for {
		n, err := io.ReadFull(want, wanted)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return false, err
		}
		m, _ := io.ReadFull(got, found)
		if same := bytes.Equal(wanted[:n], found[:m]); !same || n < len(wanted) {
			return same, nil
		}
	}
}
