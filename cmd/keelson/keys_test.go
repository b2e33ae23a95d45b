package main

import (
	"testing"
	"time"
)

func TestFinishingAnOldRotationDoesNotPassForANewOne(t *testing.T) {
	hourAgo, monthAgo := time.Now().Add(-time.Hour), time.Now().AddDate(0, -1, 0)
	for _, c := range []struct {
		began           time.Time
		meantNew, fails bool
	}{
		{time.Time{}, true, false},
		{hourAgo, false, false},
		{hourAgo, true, true},
		{monthAgo, false, true},
	} {
		if err := checkResumed(c.began, c.meantNew); (err != nil) != c.fails {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
