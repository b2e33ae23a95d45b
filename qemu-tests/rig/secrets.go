package rig

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"strings"
	"testing"
)

// SearchForSecrets fails the test for each secret that is in a support archive, and returns its files by name.
func SearchForSecrets(t testing.TB, packed string, secrets []string) map[string]string {
	t.Helper()
	unpacked, err := gzip.NewReader(strings.NewReader(packed))
	check(t, err)
	files := map[string]string{}
	for archive := tar.NewReader(unpacked); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			t.Logf("searched %d files for %d secrets", len(files), len(secrets))
			return files
		}
		check(t, err)
		data, err := io.ReadAll(archive)
		check(t, err)
		content := string(data)
		files[strings.TrimPrefix(header.Name, "keelson-support/")] = content
		for _, secret := range secrets {
			if i := strings.Index(content, secret); i >= 0 {
				t.Errorf("%s holds %q: %.300s", header.Name, secret, content[max(i-100, 0):])
			}
		}
	}
}
