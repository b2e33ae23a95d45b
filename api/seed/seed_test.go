package seed_test

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
)

func encode(t *testing.T, s seed.Seed) []byte {
	t.Helper()
	data, err := json.Marshal(s)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// released returns a seed of release 1c1206f, whose configuration would be refused as a new file.
func released(t *testing.T) ([]byte, seed.Seed) {
	t.Helper()
	data, err := os.ReadFile("testdata/released.json")
	if err != nil {
		t.Fatal(err)
	}
	s, err := seed.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return data, s
}

func TestASeedOfTheLastReleaseKeepsItsMeaning(t *testing.T) {
	_, s := released(t)
	link := s.Network(config.Hardware{}).Interfaces[0]
	if link.VLANs[0].ID != 8 || link.Gateway != "192.0.2.10" || s.Cluster.Backups.Keep != 28 {
		t.Errorf("got %+v and %+v", link, s.Cluster.Backups)
	}
}

func TestASeedMayBeSavedAsWindowsDoes(t *testing.T) {
	data, want := released(t)
	for _, e := range []encoding.Encoding{unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)} {
		saved, err := e.NewEncoder().Bytes(data)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := seed.Parse(saved); err != nil || !bytes.Equal(encode(t, got), encode(t, want)) {
			t.Errorf("%v: got %+v, %v", e, got, err)
		}
	}
}
