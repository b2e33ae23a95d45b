package seed_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/keelson-os/keelson/api/seed"
)

func FuzzParse(f *testing.F) {
	valid, err := os.ReadFile("testdata/released.json")
	if err != nil {
		f.Fatal(err)
	}
	for _, data := range [][]byte{
		valid,
		valid[:50],
		bytes.Replace(valid, []byte("found"), []byte("join"), 1),
		[]byte("null"),
		[]byte(`{"version": 1, "nodes": [null], "cluster": {"groups": {"A": {}}}}`),
	} {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := seed.Parse(data)
		if err != nil {
			return
		}
		first := encode(t, s)
		again, err := seed.Parse(first)
		if second := encode(t, again); err != nil || !bytes.Equal(first, second) {
			t.Errorf("%s became %s: %v", first, second, err)
		}
	})
}
