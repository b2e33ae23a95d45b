package runtime

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyARealDifferenceIsDamage(t *testing.T) {
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for entry := range strings.FieldsSeq("./etc/twice=old /etc/twice=new etc/gone=x etc/.wh.gone= etc/.wh..wh..opq= linked/elsewhere=x top=word") {
		name, content, _ := strings.Cut(entry, "=")
		err := w.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))})
		if _, failure := w.Write([]byte(content)); err != nil || failure != nil {
			t.Fatal(err, failure)
		}
	}
	err := w.Close()
	files, failure := sums(&layer)
	if err := errors.Join(err, failure); err != nil {
		t.Fatal(err)
	}
	for unpacked, want := range map[string]string{"etc/twice=new top=word": "", "etc/twice=old top=word": "/etc/twice", "etc/twice=new top=": "/top", "etc/twice=new": "/top"} {
		dir := t.TempDir()
		err := os.Mkdir(filepath.Join(dir, "etc"), 0o755)
		for entry := range strings.FieldsSeq(unpacked) {
			name, content, _ := strings.Cut(entry, "=")
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
		}
		if got, failure := differing(dir, files); got != want || errors.Join(err, failure) != nil {
			t.Errorf("with %s: got %q, want %q: %v", unpacked, got, want, errors.Join(err, failure))
		}
	}
}
