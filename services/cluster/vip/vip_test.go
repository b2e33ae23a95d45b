package vip

import (
	"context"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func TestOnlyTheActiveControllerHoldsTheAddress(t *testing.T) {
	var held atomic.Bool
	synctest.Test(t, func(t *testing.T) {
		list := membership.List{Records: map[string]*membership.Record{"a": {}, "b": {}}}
		cache := membership.NewCache("a", pki.Certificate{}, list)
		hold := func(wanted ...netip.Addr) error {
			held.Store(len(wanted) > 0)
			return nil
		}
		graphtest.Run(t, graph.Service{Name: "virtual-ip", Run: func(ctx context.Context) error {
			return holdWhileActive(ctx, cache, netip.MustParseAddr("192.0.2.200"), hold)
		}})
		for _, leader := range []string{"b", "a", "b", "a"} {
			presence := membership.Presence{Quorate: true, Serving: true, Leader: leader}
			cache.SetPresence("b", &presence)
			cache.SetPresence("a", &presence)
			synctest.Wait()
			if held.Load() != (leader == "a") {
				t.Errorf("while %s leads, a holds the address: %t", leader, held.Load())
			}
		}
	})
	if held.Load() {
		t.Error("the address is still held after the service has stopped")
	}
}
