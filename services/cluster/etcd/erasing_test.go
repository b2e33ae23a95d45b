package etcd_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

var examiner etcd.Examiner

func TestMain(m *testing.M) {
	if os.Args[0] == memberProcess.Name {
		memberProcess.Main(runMember)
	}
	examiner = etcdtest.Examiner()
	m.Run()
}

var errNoRoom = errors.New("no room")

func failToKeep(context.Context, string, etcd.Origin, string) error { return errNoRoom }

func write(t *testing.T, path string) string {
	t.Helper()
	etcdtest.Check(t, atomicfile.WriteFile(path, []byte("content"), 0o600))
	return path
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestDataIsDiscardedOnlyOnceItIsKept(t *testing.T) {
	for _, why := range []string{"unseated", "damaged"} {
		dir, home := filepath.Join(t.TempDir(), "etcd"), filepath.Join(t.TempDir(), "etcd")
		etcdtest.Check(t, os.Symlink(dir, home))
		database := filepath.Join(dir, "member/snap/db")
		keep := func(_ context.Context, kept string, _ etcd.Origin, reason string) error {
			if kept != dir || reason != why || !exists(database) {
				t.Errorf("asked to keep %s as %s", kept, reason)
			}
			return nil
		}
		if err := etcd.Discard(t.Context(), home, etcd.Origin{}, keep); err == nil || !exists(home) {
			t.Errorf("the link to a disk that is not there was dropped: %v", err)
		}
		write(t, database)
		if why == "damaged" {
			write(t, filepath.Join(dir, layout.EtcdDamaged))
		}
		err := etcd.Discard(t.Context(), home, etcd.Origin{}, failToKeep)
		if !errors.Is(err, errNoRoom) || !exists(home) || !exists(database) {
			t.Errorf("something was erased, and the error is %v", err)
		}
		etcdtest.Check(t, etcd.Discard(t.Context(), home, etcd.Origin{}, keep))
		if exists(home) || exists(dir) {
			t.Error("what was kept is still there")
		}
	}
}

func TestAnOrderWhoseSourceDoesNotOpenRemovesNothing(t *testing.T) {
	c := etcd.Config{DataDir: t.TempDir(), Order: filepath.Join(t.TempDir(), "order.json")}
	former := write(t, filepath.Join(c.DataDir, "next/member/snap/db")) // as after a cut just behind the exchange
	etcdtest.Check(t, etcd.OrderFormat.Save(c.Order, etcd.Order{RecoveryEpoch: 2e9}))
	if err := c.Obey(); err == nil || !exists(former) || !exists(c.Order) {
		t.Errorf("something was removed, and the error is %v", err)
	}
}

// used returns a stopped member that holds one key.
func used(t *testing.T) *etcdtest.Member {
	m := etcdtest.Alone(t)
	_, err := m.Dial().Put(t.Context(), "key", "value")
	etcdtest.Check(t, err)
	m.Stop()
	return m
}

func TestARecoveryEpochBeginsOnlyOnceTheDataIsKept(t *testing.T) {
	m, file := used(t), filepath.Join(t.TempDir(), "order.json")
	order := etcd.Order{RecoveryEpoch: 2e9, Replaces: &etcd.Origin{Cluster: "former"}}
	etcdtest.Check(t, etcd.OrderFormat.Save(file, order))
	if err := etcd.SaveReplaced(t.Context(), file, m.Dir(), failToKeep); !errors.Is(err, errNoRoom) {
		t.Errorf("the failure to keep it gives %v", err)
	}
	if err := (etcd.Config{DataDir: m.Dir(), Order: file}).Obey(); err == nil {
		t.Error("the order was carried out all the same")
	}
	origin, err := etcd.Unsaved(file, &etcd.Origin{Cluster: "later"})
	if err != nil || origin.Cluster != "former" {
		t.Errorf("a second order would take the data for that of %+v: %v", origin, err)
	}
	var kept []string
	for range 2 {
		etcdtest.Check(t, etcd.SaveReplaced(t.Context(), file, m.Dir(),
			func(_ context.Context, _ string, origin etcd.Origin, why string) error {
				kept = append(kept, origin.Cluster+" "+why)
				return nil
			}))
	}
	m.Obey(file)
	m.Start()
	reply, err := m.Dial().Get(t.Context(), "key")
	etcdtest.Check(t, err)
	if len(kept) != 1 || kept[0] != "former recovery" || reply.Count != 1 ||
		reply.Header.Revision != order.RecoveryEpoch {
		t.Errorf("%q was kept, and etcd answers %v", kept, reply)
	}
}

func TestNoEmptyClusterBeginsWhereThereWasOne(t *testing.T) {
	withoutLog := func(m *etcdtest.Member) string {
		etcdtest.Check(t, os.RemoveAll(filepath.Join(m.Dir(), "member/wal")))
		return m.Dir()
	}
	unused := etcdtest.Alone(t)
	unused.Dial()
	unused.Stop()
	member := func(votes bool) membership.View {
		members := map[string]*membership.Member{"a": {Voter: votes}}
		return membership.View{Self: "a", List: membership.List{Revision: 7, Members: members}}
	}
	trace, first := write(t, filepath.Join(t.TempDir(), "pki.json")), identity.BootstrapEtcdID
	for name, c := range map[string]struct {
		dir, trace, etcdID string
		view               membership.View
		damaged            bool
	}{
		"a first start":                  {dir: t.TempDir(), etcdID: first},
		"a first start that was cut":     {dir: withoutLog(unused), etcdID: first},
		"a learner":                      {dir: t.TempDir(), trace: trace, etcdID: "2", view: member(false)},
		"only the member list is gone":   {dir: used(t).Dir(), trace: trace, etcdID: first},
		"a voter with no log":            {dir: t.TempDir(), etcdID: "2", view: member(true), damaged: true},
		"the CAs are there":              {dir: t.TempDir(), trace: trace, etcdID: first, damaged: true},
		"the member is a later one":      {dir: t.TempDir(), etcdID: "2", damaged: true},
		"the database is there, in full": {dir: withoutLog(used(t)), etcdID: first, damaged: true},
	} {
		err := etcd.CheckStartup(t.Context(), examiner, c.dir, c.trace, c.etcdID, c.view)
		if _, damaged := errors.AsType[etcd.Damage](err); damaged != c.damaged || !damaged && err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
