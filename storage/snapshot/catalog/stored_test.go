package catalog

import (
	"bytes"
	"crypto/ecdh"
	"crypto/sha256"
	"encoding/json"
	"os"
	"testing"

	"filippo.io/age"

	"github.com/keelson-os/keelson/storage/escrow"
	"github.com/keelson-os/keelson/storage/packs"
)

// The file holds a snapshot of [sample] in version 1 of the root, the pack and the catalog. Never write it again.
func TestASnapshotOfTheFirstVersionRestores(t *testing.T) {
	data, err := os.ReadFile("testdata/version-1.json")
	must(t, err)
	var stored struct {
		Serial     uint64
		Root, Pack []byte
	}
	must(t, json.Unmarshal(data, &stored))
	s := newStore(t)
	s.key = fixedKey(t)
	info := packs.Info{Serial: stored.Serial, Sum: sha256.Sum256(stored.Pack), Size: int64(len(stored.Pack))}
	s.packs[info.Sum] = stored.Pack
	got, err := s.restore(t.Context(), packs.Snapshot{Root: stored.Root, Packs: []packs.Info{info}}, nil)
	must(t, err)
	var want bytes.Buffer
	newStore(t).backUp(sample(), &want)
	if !bytes.Equal(got, want.Bytes()) {
		t.Error("the stream differs")
	}
}

func fixedKey(t *testing.T) *age.X25519Identity {
	private, err := ecdh.X25519().NewPrivateKey(bytes.Repeat([]byte{1}, 32))
	must(t, err)
	key, err := escrow.Identity(private)
	must(t, err)
	return key
}
