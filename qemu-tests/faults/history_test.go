package faults

import (
	"errors"
	"path/filepath"
	"testing"
	"time"
)

func TestTheCheckerTellsLossFromDoubt(t *testing.T) {
	write := func(old, value string, o outcome) call { return call{Write: true, Old: old, Value: value, Outcome: o} }
	read := func(value string) call { return call{Value: value, Outcome: done} }
	for name, c := range map[string]struct {
		calls []call
		want  error
	}{
		"in order":                  {[]call{write("0", "a", done), read("a"), write("a", "b", done)}, nil},
		"doubt that came true late": {[]call{write("0", "a", unknown), read("0"), read("a")}, nil},
		"doubt that did not":        {[]call{write("0", "a", unknown), write("0", "b", done), read("b")}, nil},
		"a lost write":              {[]call{write("0", "a", done), read("0")}, ErrNotLinearizable},
		"a split":                   {[]call{write("0", "a", done), write("0", "b", done)}, ErrNotLinearizable},
		"a refusal that was none":   {[]call{write("0", "a", refused), read("a")}, ErrNotLinearizable},
		"doubt that was undone":     {[]call{write("0", "a", unknown), read("a"), read("0")}, ErrNotLinearizable},
	} {
		for i := range c.calls {
			c.calls[i].Began, c.calls[i].Ended = time.Duration(2*i), time.Duration(2*i+1)
		}
		if err := checkRegister(c.calls, 0, "0", filepath.Join(t.TempDir(), "picture.html")); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
