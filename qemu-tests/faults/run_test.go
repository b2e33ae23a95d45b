package faults

import (
	"slices"
	"testing"
	"time"
)

func TestARunResumesWithTheFaultsThatHaveNotPassed(t *testing.T) {
	dir := t.TempDir()
	open := func(s settings, waiting ...int) *run {
		t.Helper()
		r, err := openRun(dir, 5, s)
		if err != nil {
			t.Fatal(err)
		}
		if !slices.Equal(r.waiting, waiting) {
			t.Fatalf("with %+v, the faults %v wait; want %v", s, r.waiting, waiting)
		}
		return r
	}
	pass := func(r *run, number int) {
		t.Helper()
		if err := r.pass(number, "power", time.Second, Tally{Records: 1}); err != nil {
			t.Fatal(err)
		}
	}

	// Of four clusters, two pass their faults, one fails and one is interrupted.
	r := open(settings{seed: 7}, 1, 2, 3, 4, 5)
	pass(r, 4)
	pass(r, 1)
	if err := r.fail(2); err != nil {
		t.Fatal(err)
	}
	pass(open(settings{seed: 7, from: 2, last: 3}, 2, 3), 2) // a replay, which does not count
	open(settings{seed: 7}, 2, 3, 5)

	r = open(settings{}, 2, 3, 5)
	for number := r.next(); number != 0; number = r.next() {
		pass(r, number)
	}
	if r.Seed != 7 || r.Calls.Records != 5 || r.Kinds["power"].Count != 5 || !slices.Equal(r.Failed, []int{2}) {
		t.Errorf("the tally is: %s", r.progress)
	}
	open(settings{}, 1, 2, 3, 4, 5)
}

func TestBadSettingsAreRefused(t *testing.T) {
	for _, s := range []settings{{from: 2}, {seed: 1, from: 6}, {seed: 1, from: 3, last: 2}} {
		if _, err := openRun(t.TempDir(), 5, s); err == nil {
			t.Errorf("%+v was taken", s)
		}
	}
	for _, text := range []string{"0", "-1", "many"} {
		t.Setenv("FAULT_CLUSTERS", text)
		if _, err := readSettings(); err == nil {
			t.Errorf("%s clusters were taken", text)
		}
	}
}
