package esp

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestAFileIsReadBackToItsExactLength(t *testing.T) {
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	var files []File
	for _, size := range []int{1, 513, 1300, 4096, 4097, 100000} {
		files = append(files, File{fmt.Sprint("a/long-name-", size), bytes.Repeat([]byte{'x'}, size)})
	}
	r := Region{f, 1 << 20, 300 << 20, 512}
	if err := f.Truncate(r.Offset + r.Size); err != nil {
		t.Fatal(err)
	}
	if err := r.Create("TEST", files...); err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		if got, err := r.Read(file.Name); err != nil || !bytes.Equal(got, file.Data) {
			t.Errorf("%s has %d bytes: %v", file.Name, len(got), err)
		}
	}
}
