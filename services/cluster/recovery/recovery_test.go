package recovery

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

func TestTheOldSecretsStayUntilTheOrderHoldsTheirKey(t *testing.T) {
	root := t.TempDir()
	saved := func() string {
		held, err := identity.ControllerSecretsFormat.Load(root + layout.ControllerSecrets)
		etcdtest.Check(t, err)
		return held.ID
	}
	old, next := identity.ControllerSecrets{ID: "old"}, identity.ControllerSecrets{ID: "new"}
	etcdtest.Check(t, identity.ControllerSecretsFormat.Save(root+layout.ControllerSecrets, old))
	etcdtest.Check(t, format.Save(root+layout.RecoveryPlan, Plan{ControllerSecrets: next}))
	etcdtest.Check(t, os.Mkdir(root+layout.RecoveryOrder, 0o700)) // so that it cannot be written
	if err := finish(root); err == nil || saved() != "old" {
		t.Errorf("the secrets are the %s ones, and the error is %v", saved(), err)
	}
	etcdtest.Check(t, os.Remove(root+layout.RecoveryOrder))
	if err := finish(root); err != nil || saved() != "new" {
		t.Errorf("the secrets are the %s ones, and the error is %v", saved(), err)
	}
}

func TestOnlyTheSnapshotThatTheOrderNamesStays(t *testing.T) {
	// The first release's has no epoch in its name.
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

func TestAControllerGoesOnAloneOnlyWithoutAQuorum(t *testing.T) {
	root := t.TempDir()
	secrets := identity.ControllerSecrets{ID: "1", Secrets: pki.Secrets{ClusterKey: pki.NewClusterKey()}}
	etcdtest.Check(t, identity.ControllerSecretsFormat.Save(root+layout.ControllerSecrets, secrets))
	v := membership.View{Self: "a", Connected: map[string]bool{"b": true}}
	v.Revision, v.Members = 9, map[string]*membership.Member{}
	for _, name := range []string{"a", "b", "c"} {
		v.Members[name] = &membership.Member{Name: name, Roles: []string{config.Controller}, EtcdID: name, Voter: true}
	}
	if _, err := fromOwnData(root, &identity.Identity{}, v, 20); reason.Of(err) != reason.QuorumNotLost {
		t.Errorf("with two of three, the error is %v", err)
	}
	v.Connected = nil
	const revision = 7e17 // It is beyond any epoch that the clock gives.
	p, err := fromOwnData(root, &identity.Identity{}, v, revision)
	etcdtest.Check(t, err)
	voters := p.MemberList.Voters()
	if len(voters) != 1 || voters[0].Name != "a" || voters[0].EtcdID != p.ControllerSecrets.ID {
		t.Errorf("the voters are %v, and the secrets are those of %s", voters, p.ControllerSecrets.ID)
	}
	if p.Order.RecoveryEpoch <= revision || p.Order.RecoveryEpoch != p.MemberList.Revision || p.Order.Snapshot != "" {
		t.Errorf("the order is %+v, and the list is at %d", p.Order, p.MemberList.Revision)
	}
	if p.Order.Replaces == nil || p.Order.Replaces.Secrets.ClusterKey.ID() != secrets.ClusterKey.ID() {
		t.Error("the order lacks the key with which to save the old data")
	}
}

func TestAPlanUnlinksADeadDiskButNeverADirectory(t *testing.T) {
	for _, isLink := range []bool{true, false} {
		root := t.TempDir()
		etcdtest.Check(t, format.Save(root+layout.RecoveryPlan, Plan{Unlink: true}))
		if isLink {
			etcdtest.Check(t, os.Symlink(root+"/gone", root+layout.EtcdData))
		} else {
			etcdtest.Check(t, os.Mkdir(root+layout.EtcdData, 0o700))
		}
		etcdtest.Check(t, finish(root))
		if _, err := os.Lstat(root + layout.EtcdData); (err != nil) != isLink {
			t.Errorf("a link: %t; afterwards: %v", isLink, err)
		}
	}
}
