package main

import (
	"slices"
	"testing"

	"github.com/keelson-os/keelson/storage/slot"
)

func TestOnlyATrialHasNoOtherSlotToFallBackOn(t *testing.T) {
	for name, c := range map[string]struct {
		selected, onTrial slot.Slot
		want              []slot.Slot
		isTrial           bool
	}{
		"never updated":       {selected: slot.A, want: []slot.Slot{slot.A, slot.B}},
		"a trial":             {selected: slot.B, onTrial: slot.B, want: []slot.Slot{slot.B}, isTrial: true},
		"back after it fails": {selected: slot.A, onTrial: slot.B, want: []slot.Slot{slot.A, slot.B}},
	} {
		if got, isTrial := candidates(c.selected, c.onTrial); !slices.Equal(got, c.want) || isTrial != c.isTrial {
			t.Errorf("%s: the slots are %v, and it is a trial: %t", name, got, isTrial)
		}
	}
}
