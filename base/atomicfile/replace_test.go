package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func writing(text string) func(*os.File) error {
	return func(f *os.File) error {
		_, err := f.WriteString(text)
		return err
	}
}

// wantOnly checks a file's content, and that nothing lies beside it.
func wantOnly(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != want {
		t.Errorf("the file holds %q, want %q; error: %v", got, want, err)
	}
	if entries, err := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("the directory holds %v; error: %v", entries, err)
	}
}

func oldFile(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := WriteFile(path, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAFailedWriteLeavesTheOldFile(t *testing.T) {
	path := oldFile(t)
	err := Replace(path, 0o600, func(*os.File) error { return io.ErrUnexpectedEOF })
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the error is %v", err)
	}
	wantOnly(t, path, "old")
}

func TestReplaceIfReplacesOnlyWhatItMay(t *testing.T) {
	for allowed, want := range map[bool]string{true: "new", false: "old"} {
		path := oldFile(t)
		err := ReplaceIf(path, func(string) bool { return allowed }, writing("new"))
		if allowed && err != nil || !allowed && !errors.Is(err, ErrOccupied) {
			t.Errorf("allowed %t: the error is %v", allowed, err)
		}
		wantOnly(t, path, want)
	}
}

func TestReplaceIfPutsBackAFileThatArrivedAfterTheCheck(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	isFree := func(name string) bool {
		if _, err := os.Stat(name); err == nil {
			return false
		}
		return os.WriteFile(path, []byte("theirs"), 0o600) == nil
	}
	if err := ReplaceIf(path, isFree, writing("new")); !errors.Is(err, ErrOccupied) {
		t.Errorf("the error is %v", err)
	}
	wantOnly(t, path, "theirs")
}
