package efi

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestAVariableIsWrittenAfterItsAttributesAndDeletedByNoData(t *testing.T) {
	path := filepath.Join(t.TempDir(), "variable")
	if err := writeVariableFile(path, persistent, []byte("x")); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(path); string(got) != "\x07\x00\x00\x00x" {
		t.Errorf("the file holds %q", got)
	}
	for range 2 { // deleting one that is not set is no error
		if err := writeVariableFile(path, persistent, nil); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the file is still there: %v", err)
	}
}
