package packs

import (
	"errors"
	"testing"
)

func TestACheckAfterARestoreFetchesOnlyWhatThatHasNotRead(t *testing.T) {
	v := newVolume(t)
	snapshot, stored := v.backUp(noise(1, 12<<20))
	r := v.reader(snapshot)
	_, err := restore(t.Context(), r, snapshot.Root)
	must(t, err)
	must(t, r.Check(t.Context(), nil))
	// Each request is widened to whole chunks of age's, and how the reads fall into requests depends on timing.
	if v.bytesServed > stored*3/2 {
		t.Errorf("it fetched %d bytes of packs that have %d", v.bytesServed, stored)
	}
}

func TestACheckFindsDamageInWhatHasNotBeenRead(t *testing.T) {
	v := newVolume(t)
	w := v.open()
	refs, err := store(t.Context(), w, noise(1, 2<<20))
	must(t, err)
	snapshot := v.finish(w, refs)
	pack := v.packs[snapshot.Packs[0].Sum]
	for _, want := range []error{nil, ErrDamaged} {
		r := v.reader(snapshot)
		_, err := r.Read(t.Context(), refs[0])
		must(t, err)
		if err := r.Check(t.Context(), nil); !errors.Is(err, want) {
			t.Errorf("got %v, and not %v", err, want)
		}
		pack[len(pack)*3/4] ^= 1
	}
}
