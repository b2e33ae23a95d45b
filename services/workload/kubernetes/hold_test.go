package kubernetes

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func TestOnlyAnAnswerHoldsTheKubeletAndNoProcessOutlastsTheDeadline(t *testing.T) {
	blocked := func(t *testing.T, _ hold) error { <-t.Context().Done(); return nil }
	for name, c := range map[string]struct {
		process func(t *testing.T, h hold) error
		want    error
	}{
		"answers":           {func(_ *testing.T, h hold) error { h.confirm(); return nil }, nil},
		"is silent":         {func(*testing.T, hold) error { return nil }, context.DeadlineExceeded},
		"no longer reads":   {blocked, context.DeadlineExceeded},
		"has lost its link": {func(*testing.T, hold) error { return net.ErrClosed }, net.ErrClosed},
	} {
		synctest.Test(t, func(t *testing.T) {
			var h hold
			h = newHold(func(message kubelink.Down) error {
				if !message.Hold {
					t.Errorf("it was sent %+v", message)
				}
				return c.process(t, h)
			})
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if err := h.ask(ctx); !errors.Is(err, c.want) || h.confirmed() != (c.want == nil) {
				t.Errorf("a process that %s: got %v, want %v", name, err, c.want)
			}
		})
	}
}
