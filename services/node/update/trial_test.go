package update

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAWholeHealthyMinuteKeepsASlot(t *testing.T) {
	for name, c := range map[string]struct {
		well func(second int) bool
		kept bool
		ends int
	}{
		"healthy":            {func(s int) bool { return s > 30 }, true, 90},
		"just in time":       {func(s int) bool { return s >= 300 }, true, 359},
		"never healthy":      {func(int) bool { return false }, false, 301},
		"failing every 50 s": {func(s int) bool { return s%50 != 0 }, false, 350},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			uptime := func() time.Duration { return time.Since(began) }
			err := judge(t.Context(), 5*time.Minute, uptime, func() error {
				return map[bool]error{false: errors.New("unwell")}[c.well(int(uptime().Seconds()))]
			})
			if (err == nil) != c.kept || int(uptime().Seconds()) != c.ends {
				t.Errorf("%s: after %s: %v", name, uptime(), err)
			}
		})
	}
}
