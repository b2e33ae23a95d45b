package verity_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/storage/verity"
)

func TestTreeIsTheOneThatVeritysetupMakes(t *testing.T) {
	// From "veritysetup format --no-superblock --salt=-" on the same 200 blocks, which take two levels.
	const want = "31c53af88936b1b64cbb9f45667d97bbd58086d5e7cf7576c56c42cafce1bf10:200"
	data := bytes.Repeat([]byte("keelson\n"), 200*verity.BlockSize/8)
	tree, root, err := verity.Tree(data)
	if err != nil || root.String() != want {
		t.Fatalf("got %s: %v", root, err)
	}
	if parsed, err := verity.ParseRoot(want); parsed != root {
		t.Errorf("parsed %s: %v", parsed, err)
	}
	slot := slices.Concat(data, tree)
	if !root.HeldBy(bytes.NewReader(slot)) {
		t.Error("the slot is not recognised")
	}
	if !root.Is(slot) {
		t.Errorf("the slot has %d bytes, and the root expects %d", len(slot), root.Size())
	}
	slot[len(data)]++
	if root.HeldBy(bytes.NewReader(slot)) {
		t.Error("a slot with another tree is recognised")
	}
}
