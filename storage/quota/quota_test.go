package quota

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestALimitIsRoundedUpAndAllowsEnoughInodes(t *testing.T) {
	for size, want := range map[int64][2]uint64{1: {1, 1024}, 1025: {2, 1024}, 1 << 30: {1 << 20, 1 << 16}} {
		if l := limitsFor(size); l.blocks != want[0] || l.inodes != want[1] {
			t.Errorf("%d bytes give %d blocks and %d inodes, want %v", size, l.blocks, l.inodes, want)
		}
	}
}

func TestADirectoryNeverAppearsWithoutItsLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "volume")
	var failure error = unix.EIO
	limit := func(dir string) error {
		if _, err := os.Stat(dir); err != nil {
			return err
		}
		return failure
	}
	if err := MakeDir(path, limit); !errors.Is(err, unix.EIO) {
		t.Errorf("a limit that fails gives %v", err)
	}
	if _, err := os.Stat(path); err == nil {
		t.Fatal("the directory is there without a limit")
	}

	failure = nil
	if err := MakeDir(path, limit); err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o777 {
		t.Fatalf("the directory is %v: %v", info, err)
	}
	if all, _ := filepath.Glob(path + "*"); len(all) != 1 {
		t.Errorf("the first try has left %q", all)
	}
}

func TestAnExistingDirectoryOnlyGetsItsNewLimit(t *testing.T) {
	path := t.TempDir()
	var limited []string
	err := MakeDir(path, func(dir string) error {
		limited = append(limited, dir)
		return nil
	})
	if err != nil || !slices.Equal(limited, []string{path}) {
		t.Errorf("it limits %q: %v", limited, err)
	}
}
