package atomicfile_test

import (
	"maps"
	"testing"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// FuzzDecode covers the header that every document has, an update's among them.
func FuzzDecode(f *testing.F) {
	format := atomicfile.Format[map[string]string]{Name: "keelson-update", Version: 1}
	for _, seed := range []string{
		`{"format": "keelson-update", "version": 1, "content": {"a": "b"}}`,
		`{"format": "keelson-update", "version": 2, "content": 1}`,
		`{"format": "other"}`,
		`null`,
		`{"version": 1e99`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		content, err := format.Decode(data)
		if err != nil {
			return
		}
		if _, err := (atomicfile.Format[map[string]string]{Name: "another", Version: 1}).Decode(data); err == nil {
			t.Errorf("%s is of two formats", data)
		}
		encoded, err := format.Encode(content)
		if err != nil {
			t.Fatal(err)
		}
		again, err := format.Decode(encoded)
		if err != nil || !maps.Equal(content, again) {
			t.Errorf("%v became %v: %v", content, again, err)
		}
	})
}
