package config_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

// FuzzParse checks that what is taken is printed as something that is taken too, and means the same.
func FuzzParse(f *testing.F) {
	for _, pattern := range []string{"testdata/*.yaml", "testdata/*/*.yaml"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				f.Fatal(err)
			}
			f.Add(data)
		}
	}
	f.Add([]byte(`apiVersion: keelson/v1
kind: Cluster
firewall: {allow: [{ports: 80, from: [pods, '::1']}]}
labels: &a {b: 010}
groups: {g: {labels: {<<: *a}}}
`))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := config.Parse("fuzzed", data)
		if err != nil {
			return
		}
		file.SetDefaults()
		first := []byte(asYAML(t, file))
		again, err := config.Parse("printed", first)
		if err != nil {
			t.Fatalf("%s: %v", first, err)
		}
		if stored, err := config.ParseStored("printed", first); err != nil || asYAML(t, stored) != string(first) {
			t.Errorf("%s is not read back as it was stored: %v", first, err)
		}
		again.SetDefaults()
		if second, err := again.YAML(); !bytes.Equal(first, second) {
			t.Errorf("%s became %s: %v", first, second, err)
		}
	})
}
