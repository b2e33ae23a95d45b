package recovery

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/node/identity"
)

func TestTheOldSeatStaysUntilTheOrderHoldsItsKey(t *testing.T) {
	root := t.TempDir()
	seat := func() string {
		held, err := identity.SeatFormat.Load(root + layout.Seat)
		etcdtest.Check(t, err)
		return held.ID
	}
	etcdtest.Check(t, identity.SeatFormat.Save(root+layout.Seat, identity.Seat{ID: "old"}))
	etcdtest.Check(t, format.Save(root+layout.RefoundingPlan, Plan{Seat: identity.Seat{ID: "new"}}))
	etcdtest.Check(t, os.Mkdir(root+layout.RefoundingOrder, 0o700)) // so that it cannot be written
	if err := finish(root); err == nil || seat() != "old" {
		t.Errorf("the seat is the %s one, and the error is %v", seat(), err)
	}
	etcdtest.Check(t, os.Remove(root+layout.RefoundingOrder))
	if err := finish(root); err != nil || seat() != "new" {
		t.Errorf("the seat is the %s one, and the error is %v", seat(), err)
	}
}

func TestOnlyTheSnapshotThatTheOrderNamesStays(t *testing.T) {
	// The first release's has no era in its name.
	for _, named := range []string{layout.RefoundingData, layout.RefoundingData + ".4000000000"} {
		root := t.TempDir()
		for _, suffix := range []string{"", ".4000000000", ".6000000000"} {
			etcdtest.Check(t, atomicfile.WriteFile(root+layout.RefoundingData+suffix, nil, 0o600))
		}
		etcdtest.Check(t, etcd.OrderFormat.Save(root+layout.RefoundingOrder, etcd.Order{Snapshot: named}))
		etcdtest.Check(t, finish(root))
		if left, _ := filepath.Glob(root + layout.RefoundingData + "*"); !slices.Equal(left, []string{root + named}) {
			t.Errorf("the order names %s, and there are %v", named, left)
		}
	}
}
