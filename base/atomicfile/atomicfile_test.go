package atomicfile_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/atomicfile"
)

func TestADocumentOpensInItsOwnAndLaterReleasesOnly(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "directory", "file")
	format := func(name string, version int) atomicfile.Format[string] {
		return atomicfile.Format[string]{Name: name, Version: version}
	}
	if _, err := format("note", 2).Load(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
	if err := format("note", 2).Save(path, "text"); err != nil {
		t.Fatal(err)
	}
	for _, version := range []int{2, 3} {
		if got, err := format("note", version).Load(path); got != "text" {
			t.Errorf("version %d read %q: %v", version, got, err)
		}
	}
	if _, err := format("note", 1).Load(path); !errors.Is(err, atomicfile.ErrNewer) {
		t.Errorf("an older release: %v", err)
	}
	if _, err := format("key", 2).Load(path); err == nil || !strings.Contains(err.Error(), `found "note"`) {
		t.Errorf("another format: %v", err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("others may read it: %v, %v", info, err)
	}
}

func TestAFailedWriteLeavesNothingBehind(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "taken"), 0o755); err != nil {
		t.Fatal(err)
	}
	err := atomicfile.WriteFile(filepath.Join(dir, "taken"), []byte("text"), 0o644)
	if files, _ := os.ReadDir(dir); err == nil || len(files) != 1 {
		t.Errorf("error %v, files %v", err, files)
	}
}
