package update

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/base/graph"
)

func TestOnlyAWholeHealthyMinuteKeepsASlot(t *testing.T) {
	for name, c := range map[string]struct {
		healthy func(second int) bool
		kept    bool
		ends    int
	}{
		"healthy":            {func(s int) bool { return s > 30 }, true, 90},
		"just in time":       {func(s int) bool { return s >= 300 }, true, 359},
		"never healthy":      {func(int) bool { return false }, false, 301},
		"failing every 50 s": {func(s int) bool { return s%50 != 0 }, false, 350},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			uptime := func() time.Duration { return time.Since(began) }
			err := awaitHealthy(t.Context(), 5*time.Minute, uptime, func() error {
				if c.healthy(int(uptime().Seconds())) {
					return nil
				}
				return errors.New("unhealthy")
			})
			if (err == nil) != c.kept || int(uptime().Seconds()) != c.ends {
				t.Errorf("%s: after %s: %v", name, uptime(), err)
			}
		})
	}
}

func TestAFailedServiceExplainsATrialBetterThanOneThatWaits(t *testing.T) {
	all := []graph.Status{
		{Name: "clock", State: graph.Running},
		{Name: "kubelet", State: graph.Waiting, BlockedOn: "network", LastError: "an old failure"},
		{Name: "network", State: graph.Starting},
		{Name: "data", State: graph.Failed, LastError: "no such device"},
	}
	if err := whyUnhealthy(all[:1]); err != nil {
		t.Errorf("a healthy node gives %v", err)
	}
	for count, want := range map[int]string{3: "network: starting", 4: "data: no such device"} {
		if err := whyUnhealthy(all[:count]); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
