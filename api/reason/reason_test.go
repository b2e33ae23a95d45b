package reason

import (
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestTheOutermostCodeIsTheReason(t *testing.T) {
	failed := ServiceFailed.New("boom")
	for name, c := range map[string]struct {
		err  error
		want Code
	}{
		"no error":       {nil, ""},
		"no code":        {io.EOF, ""},
		"wrapped nil":    {ServiceFailed.Wrap(nil), ""},
		"under a text":   {fmt.Errorf("start: %w", failed), ServiceFailed},
		"under a code":   {ServiceDegraded.Wrap(failed), ServiceDegraded},
		"among a number": {errors.Join(io.EOF, failed), ServiceFailed},
	} {
		if got := Of(c.err); got != c.want {
			t.Errorf("%s: the reason is %q, want %q", name, got, c.want)
		}
	}
}

func TestACodeLeavesTheErrorAsItIs(t *testing.T) {
	err := ServiceFailed.Wrap(io.EOF)
	if !errors.Is(err, io.EOF) || err.Error() != io.EOF.Error() {
		t.Errorf("io.EOF became %q", err)
	}
}
