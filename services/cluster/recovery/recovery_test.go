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
		held, err := identity.ControllerSecretsFormat.Load(root + layout.ControllerSecrets)
		etcdtest.Check(t, err)
		return held.ID
	}
	etcdtest.Check(
		t,
		identity.ControllerSecretsFormat.Save(root+layout.ControllerSecrets, identity.ControllerSecrets{ID: "old"}),
	)
	etcdtest.Check(
		t,
		format.Save(root+layout.RecoveryPlan, Plan{ControllerSecrets: identity.ControllerSecrets{ID: "new"}}),
	)
	etcdtest.Check(t, os.Mkdir(root+layout.RecoveryOrder, 0o700)) // so that it cannot be written
	if err := finish(root); err == nil || seat() != "old" {
		t.Errorf("the seat is the %s one, and the error is %v", seat(), err)
	}
	etcdtest.Check(t, os.Remove(root+layout.RecoveryOrder))
	if err := finish(root); err != nil || seat() != "new" {
		t.Errorf("the seat is the %s one, and the error is %v", seat(), err)
	}
}

func TestOnlyTheSnapshotThatTheOrderNamesStays(t *testing.T) {
	// The first release's has no era in its name.
	for _, named := range []string{layout.RecoveryData, layout.RecoveryData + ".4000000000"} {
		root := t.TempDir()
		for _, suffix := range []string{"", ".4000000000", ".6000000000"} {
			etcdtest.Check(t, atomicfile.WriteFile(root+layout.RecoveryData+suffix, nil, 0o600))
		}
		etcdtest.Check(t, etcd.OrderFormat.Save(root+layout.RecoveryOrder, etcd.Order{Snapshot: named}))
		etcdtest.Check(t, finish(root))
		if left, _ := filepath.Glob(root + layout.RecoveryData + "*"); !slices.Equal(left, []string{root + named}) {
			t.Errorf("the order names %s, and there are %v", named, left)
		}
	}
}
