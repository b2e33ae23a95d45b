package faults

import (
	"errors"
	"testing"
)

func TestAVolumeMustHoldEachAcknowledgedRecord(t *testing.T) {
	acknowledged := []record{{1, "a"}, {3, "c"}}
	for name, c := range map[string]struct {
		stored string
		want   error
	}{
		"with one whose answer was lost": {"1 a\n2 b\n3 c\n", nil},
		"with one that is being written": {"1 a\n2 b\n3 c\n4 ", nil},
		"empty":                          {"", ErrRecordLost},
		"without the last":               {"1 a\n2 b\n", ErrRecordLost},
		"without the first":              {"2 b\n3 c\n", ErrRecordLost},
		"with the last torn":             {"1 a\n2 b\n3 c", ErrRecordLost},
		"with a number given out again":  {"1 a\n2 b\n3 d\n", ErrRecordLost},
		"with zeros in place of one":     {"\x00\x00\x00\n2 b\n3 c\n", ErrRecordLost},
	} {
		if err := checkVolume(c.stored, acknowledged); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
