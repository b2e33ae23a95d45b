package infile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
)

func TestASmallFileIsDecodedOrRefusedWithItsCause(t *testing.T) {
	largest := strings.Repeat("k", maxSmallFile)
	for name, c := range map[string]struct{ content, want, cause string }{
		"plain":        {content: "key", want: "key"},
		"UTF-16":       {content: "\xff\xfek\x00e\x00y\x00", want: "key"},
		"at the limit": {content: largest, want: largest},
		"too large":    {content: largest + "k", cause: "is larger than 256 KiB"},
		"empty":        {cause: "is empty"},
	} {
		path := filepath.Join(t.TempDir(), "file")
		imagetest.Must(t, os.WriteFile(path, []byte(c.content), 0o600))
		got, err := Small(path)
		if string(got) != c.want || (err != nil) != (c.cause != "") {
			t.Errorf("%s: got %.10q: %v", name, got, err)
		}
		if err != nil && !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s: the error is: %v", name, err)
		}
	}
}

func TestAConfigurationIsEmptyOnlyIfNoFileIsNamed(t *testing.T) {
	if _, err := Config(""); err != nil {
		t.Error(err)
	}
	if _, err := Config(filepath.Join(t.TempDir(), "missing")); err == nil {
		t.Error("a missing file was taken for an empty configuration")
	}
}
