package shutdown

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestPodsGetWhatANoticeLeaves(t *testing.T) {
	for notice, want := range map[time.Duration]time.Duration{
		30 * time.Second: 15 * time.Second,
		2 * time.Minute:  100 * time.Second,
		time.Hour:        MaxGrace,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := NewShutdown()
			s.Hurry(notice)
			s.Hurry(2 * notice)
			if _, end := s.begin(true); time.Until(end) != want || s.holdTimeout() > want/3 {
				t.Errorf("of %s they get %s, and the kubelet %s", notice, time.Until(end), s.holdTimeout())
			}
		})
	}
}

func TestANoticeShortensAShutdownThatHasBegun(t *testing.T) {
	var m *machine
	var hurried atomic.Bool
	m = &machine{intercept: func(ctx context.Context, r *cri.StopContainerRequest) error {
		if r.GetTimeout() <= 15 {
			return nil
		}
		if hurried.CompareAndSwap(false, true) {
			m.shutdown.Hurry(30 * time.Second)
		}
		select {
		case <-ctx.Done():
		case <-time.After(10 * time.Second):
			t.Errorf("%s keeps its %d seconds", r.GetContainerId(), r.GetTimeout())
		}
		return context.Canceled
	}}
	_, shutDown := m.boot(t, func(context.Context) error { return nil })
	shutDown()
	const want = "kubernetes runs, meshed/a, meshed/proxy, high/a, kubernetes ends"
	if got := m.story(); got != want || !hurried.Load() {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALimitCountsFromTheStartOfAShutdown(t *testing.T) {
	for limit, want := range map[time.Duration]time.Duration{time.Minute: 40 * time.Second, 0: MaxGrace} {
		synctest.Test(t, func(t *testing.T) {
			s := NewShutdown()
			s.Limit(time.Second)
			s.Limit(limit)
			time.Sleep(time.Hour)
			if _, end := s.begin(true); time.Until(end) != want {
				t.Errorf("of %s pods get %s", limit, time.Until(end))
			}
		})
	}
}
