package slot

import (
	"testing"

	"github.com/keelson-os/keelson/storage/disk"
)

func TestAChoiceIsOneSectorAndIsReadBack(t *testing.T) {
	for _, choice := range []Choice{{A, false}, {A, true}, {B, false}, {B, true}} {
		data := choice.Encode()
		if got := ParseChoice(data); got != choice || len(data) != 512 {
			t.Errorf("%+v takes %d bytes, and is read as %+v", choice, len(data), got)
		}
	}
}

func TestAFileWithoutADefaultMeansSlotA(t *testing.T) {
	if got := ParseChoice([]byte("timeout 0\n")); got != (Choice{Good: A}) {
		t.Errorf("got %+v", got)
	}
}

func TestTheTwoSlotsShareNothing(t *testing.T) {
	if A.Other() != B || B.Other() != A || A.Kernel() == B.Kernel() {
		t.Errorf("the kernels are %s and %s", A.Kernel(), A.Other().Kernel())
	}
	if A.Partition() != disk.SlotA || B.Partition() != disk.SlotB {
		t.Errorf("the partitions are %d and %d", A.Partition(), B.Partition())
	}
}
