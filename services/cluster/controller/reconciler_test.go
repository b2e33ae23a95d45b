package controller

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func TestOnlyTheLeaderReconcilesAndItRetriesAFailedStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := membership.NewCache("a", pki.Certificate{}, membership.List{})
		var calls atomic.Int32
		loop := &leaderLoop{cache: cache, timeout: time.Second, takeStep: func(context.Context) (string, error) {
			switch calls.Add(1) {
			case 1:
				return "", errors.New("give b a vote")
			case 2:
				return "give b a vote", nil
			default:
				return "", nil
			}
		}}
		g := graphtest.Run(t, graph.Service{Name: "steward", Run: func(ctx context.Context) error {
			loop.run(ctx)
			return nil
		}})
		expect := func(wantCalls int32, wantDetail string) {
			t.Helper()
			synctest.Wait()
			all, _ := g.Statuses()
			if calls.Load() != wantCalls || all[0].Detail != wantDetail {
				t.Fatalf("after %d steps the detail is %q", calls.Load(), all[0].Detail)
			}
		}
		cache.Report(func(p *membership.Presence) { p.Leader = "b" })
		expect(0, "")
		cache.Report(func(p *membership.Presence) { p.Leader = "a" })
		expect(1, "waiting to give b a vote")
		time.Sleep(time.Hour)
		expect(3, "")
	})
}
