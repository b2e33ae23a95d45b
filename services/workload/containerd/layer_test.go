package containerd

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyARealDifferenceIsDamage(t *testing.T) {
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	const entries = "./etc/twice=old /etc/twice=new etc/gone=x etc/.wh.gone= etc/.wh..wh..opq= " +
		"linked/elsewhere=x top=word"
	for entry := range strings.FieldsSeq(entries) {
		name, content, _ := strings.Cut(entry, "=")
		check(t, w.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}))
		must(w.Write([]byte(content)))
	}
	check(t, w.Close())
	files, err := sums(&layer)
	check(t, err)
	for unpacked, want := range map[string]string{
		"etc/twice=new top=word": "",
		"etc/twice=old top=word": "/etc/twice",
		"etc/twice=new top=":     "/top",
		"etc/twice=new":          "/top",
	} {
		dir := t.TempDir()
		check(t, os.Mkdir(filepath.Join(dir, "etc"), 0o755))
		for entry := range strings.FieldsSeq(unpacked) {
			name, content, _ := strings.Cut(entry, "=")
			check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
		}
		if got, err := differing(dir, files); got != want || err != nil {
			t.Errorf("with %s: got %q, want %q: %v", unpacked, got, want, err)
		}
	}
}
