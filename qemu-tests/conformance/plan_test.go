package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestANoteAppliesToEverySpecThatItFitsAndMustFitOne(t *testing.T) {
	specs := []Spec{{Name: "Pod resizes up"}, {Name: "Pod resizes down", Serial: true}, {Name: "Job ends"}}
	got, err := annotate(specs, []note{{text: "resizes", kernel: "cgroups"}, {text: "down", takes: time.Minute}})
	check(t, err)
	want := []Spec{
		{Name: "Pod resizes up", Kernel: "cgroups"},
		{Name: "Pod resizes down", Kernel: "cgroups", Serial: true, Takes: time.Minute},
		{Name: "Job ends"},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	_, err = annotate(specs, []note{{text: "Job starts", kernel: "cgroups"}})
	if err == nil || !strings.Contains(err.Error(), "Job starts") {
		t.Errorf("for a note that fits no spec, the error is %v", err)
	}
}

func TestFewBatchesHoldEverySpecOnceWithTheLongestFirst(t *testing.T) {
	var short []Spec
	for i := range 400 {
		short = append(short, Spec{Name: fmt.Sprint(i)})
	}
	long := Spec{Name: "sleeps", Takes: time.Hour}
	for _, width := range []int{1, 4} {
		all := batches(append(short, long), width)
		if !slices.Equal(all[0], []Spec{long}) || !slices.Equal(slices.Concat(all[1:]...), short) {
			t.Errorf("%d at a time: the batches are %v", width, all)
		}
		if len(all) > 40 {
			t.Errorf("%d at a time: the suite would start %d times", width, len(all))
		}
	}
	if all := batches(short[:4], 4); len(all) != 4 {
		t.Errorf("four specs that may run at once are in the batches %v", all)
	}
}
