package backup

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// opened is a kept backup, as the recovery key shows it.
type opened struct {
	backupfile.Header
	Contents
	data []byte
}

// kept returns the kept backups by their reasons, which must be the wanted ones.
func (c *controller) kept(t *testing.T, want ...string) map[string]opened {
	t.Helper()
	all, entries := map[string]opened{}, must(backupfile.ListAll(c.archiver.Dir))(t)
	for _, e := range entries {
		file := must(os.ReadFile(must(backupfile.Find(c.archiver.Dir, e.Name))(t)))(t)
		r := must(backupfile.NewReader(bytes.NewReader(file)))(t)
		var data bytes.Buffer
		contents := must(ContentsFormat.Decode(must(r.Open(c.recovery, &data))(t)))(t)
		all[e.Kept] = opened{r.Header, contents, data.Bytes()}
	}
	if !slices.Equal(slices.Sorted(maps.Keys(all)), want) || len(entries) != len(want) {
		t.Fatalf("there should be %v, and there are %v", want, entries)
	}
	return all
}

// restored returns a client of a new etcd with the backup's data.
func (o opened) restored(t *testing.T) *clientv3.Client {
	dir, m := t.TempDir(), etcdtest.New(t).Member("new")
	order := etcd.Order{RecoveryEpoch: 2e9, Snapshot: filepath.Join(dir, "snapshot")}
	etcdtest.Check(t, os.WriteFile(order.Snapshot, o.data, 0o600))
	etcdtest.Check(t, etcd.OrderFormat.Save(filepath.Join(dir, "order"), order))
	m.Obey(filepath.Join(dir, "order"))
	m.Start()
	return m.Dial()
}

// file returns one of a raw backup's.
func (o opened) file(t *testing.T, suffix string) []byte {
	for r := tar.NewReader(bytes.NewReader(o.data)); ; {
		if strings.HasSuffix(must(r.Next())(t).Name, suffix) {
			return must(io.ReadAll(r))(t)
		}
	}
}

func expectValue(t *testing.T, etcd *clientv3.Client, key, want string) {
	t.Helper()
	got := ""
	for _, entry := range must(etcd.Get(t.Context(), key))(t).Kvs {
		got = string(entry.Value)
	}
	if got != want {
		t.Errorf("%s is %q, and should be %q", key, got, want)
	}
}

func TestAKeptBackupHoldsWhatOnlyTheLogHad(t *testing.T) {
	c := newController(t)
	c.put(t, "deleted", "early")
	id := must(c.lineage(t.Context(), 0))(t).id
	c.member.Stop()
	behind := must(os.ReadFile(c.database()))(t)
	c.member.Start()
	c.etcd = c.member.Dial()
	lease := must(c.etcd.Grant(t.Context(), 3600))(t)
	must(c.etcd.Put(t.Context(), "leased", "late", clientv3.WithLease(lease.ID)))(t)
	must(c.etcd.Delete(t.Context(), "deleted"))(t)
	absent := clientv3.Compare(clientv3.ModRevision("last"), "=", 0)
	last := must(c.etcd.Txn(t.Context()).If(absent).Then(clientv3.OpPut("last", "late")).Commit())(t)
	c.member.Stop()
	etcdtest.Check(t, os.WriteFile(c.database(), behind, 0o600)) // as after a power cut

	c.origin.MemberList = membership.List{Revision: 9e9} // the node has heard of a later recovery epoch
	for range 2 {
		etcdtest.Check(t, c.archiver.Keep(t.Context(), c.dir, c.origin, "unseated"))
	}
	b := c.kept(t, "unseated")["unseated"]
	if b.ID != id || b.Revision != last.Header.Revision || b.Restorable() != nil || b.Config.Cluster.Name != "lab" {
		t.Errorf("the backup is %+v", b.Header)
	}
	if b.MemberList.RecoveryEpoch() != 0 || b.MemberList.Members["a"] == nil ||
		b.Secrets.ClusterKey.ID() != c.secrets.ClusterKey.ID() {
		t.Errorf("it has another key, or another membership than the data's: %+v", b.MemberList)
	}
	if !bytes.Equal(must(os.ReadFile(c.database()))(t), behind) {
		t.Error("the data itself was changed")
	}
	etcd := b.restored(t)
	for key, want := range map[string]string{"deleted": "", "leased": "late", "last": "late"} {
		expectValue(t, etcd, key, want)
	}
}

func TestWhatNoRestoreCouldTakeIsKeptAsItIs(t *testing.T) {
	keep := func(t *testing.T, damage func(*controller)) *controller {
		c := newController(t)
		c.put(t, "key", "a-value")
		c.member.Stop()
		damage(c)
		etcdtest.Check(t, c.archiver.Keep(t.Context(), c.dir, c.origin, "damaged"))
		return c
	}
	t.Run("Database", func(t *testing.T) {
		var content []byte
		c := keep(t, func(c *controller) {
			content = must(os.ReadFile(c.database()))(t)[:64<<10]
			rand.Read(content[8192:])
			etcdtest.Check(t, os.WriteFile(c.database(), content, 0o600))
		})
		b := c.kept(t, "damaged-raw")["damaged-raw"]
		if b.Restorable() == nil || !bytes.Equal(b.file(t, "snap/db"), content) || b.Secrets.ClusterKey == nil {
			t.Errorf("the backup is %+v", b.Header)
		}
	})
	t.Run("ARecordBehindTheLog", func(t *testing.T) {
		c := keep(t, func(c *controller) {
			behind := must(os.ReadFile(c.database()))(t)
			c.member.Start()
			c.etcd = c.member.Dial()
			c.put(t, "later", "only-in-the-log")
			c.member.Stop()
			etcdtest.Check(t, os.WriteFile(c.database(), behind, 0o600))
			rot(t, c.database(), "\x0a\x03key", "\xff\xff") // the record's first field
		})
		b := c.kept(t, "damaged-raw")["damaged-raw"]
		if !strings.Contains(b.Raw, "the record of") || !bytes.Contains(b.file(t, ".wal"), []byte("only-in-the-log")) {
			t.Errorf("the backup is %+v", b.Header)
		}
	})
	t.Run("ABadSector", func(t *testing.T) {
		c := keep(t, func(c *controller) {
			etcdtest.Check(t, os.Remove(c.database()))
			etcdtest.Check(t, os.Symlink("/proc/self/mem", c.database())) // whose first page gives EIO
		})
		b := c.kept(t, "damaged-raw")["damaged-raw"]
		if !strings.Contains(b.Raw, "input/output error") || !bytes.Contains(b.file(t, ".wal"), []byte("a-value")) {
			t.Errorf("the backup is %+v", b.Header)
		}
	})
	t.Run("Log", func(t *testing.T) {
		c := keep(t, func(c *controller) {
			rot(t, must(filepath.Glob(c.dir + "/member/wal/*.wal"))(t)[0], "/keelson/", "/rotten!/")
		})
		all := c.kept(t, "damaged", "damaged-raw")
		expectValue(t, all["damaged"].restored(t), "key", "a-value")
		if !bytes.Contains(all["damaged-raw"].file(t, ".wal"), []byte("/rotten!/")) {
			t.Error("the log is not in the raw backup")
		}
	})
	t.Run("AnotherKey", func(t *testing.T) {
		c := keep(t, func(c *controller) {
			other := pki.Secrets{ClusterKey: pki.NewClusterKey()}
			other.CAs = must(other.CAs.With(other.Keys(), pki.Node))(t)
			c.origin.Secrets = other
		})
		if b := c.kept(t, "damaged-raw")["damaged-raw"]; !strings.Contains(b.Raw, "sealed by the cluster key") {
			t.Errorf("the backup is %+v", b.Header)
		}
	})
}

func TestWhatTheFirstReleaseLeftBecomesBackups(t *testing.T) {
	c := newController(t)
	c.put(t, "key", "before")
	stream := must(c.etcd.SnapshotWithVersion(t.Context()))(t).Snapshot
	snapshot, aside := filepath.Join(c.archiver.State, "before-upgrade.db"), c.dir+".aside"
	etcdtest.Check(t, os.WriteFile(snapshot, must(io.ReadAll(stream))(t), 0o600))
	c.put(t, "key", "replaced")
	c.member.Stop()
	etcdtest.Check(t, os.Rename(filepath.Join(c.dir, "member"), aside))

	etcdtest.Check(t, c.archiver.KeepLeftovers(t.Context(), c.dir, c.origin))
	all := c.kept(t, "aside", "upgrade")
	expectValue(t, all["upgrade"].restored(t), "key", "before")
	expectValue(t, all["aside"].restored(t), "key", "replaced")
	for _, path := range []string{snapshot, aside} {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is still there: %v", path, err)
		}
	}
}

func TestDataThatWouldFillTheDiskIsRefusedBeforehand(t *testing.T) {
	k, dir := Archiver{State: t.TempDir()}, t.TempDir()
	database := filepath.Join(dir, "member/snap/db")
	etcdtest.Check(t, os.MkdirAll(filepath.Dir(database), 0o700))
	etcdtest.Check(t, os.WriteFile(database, nil, 0o600))
	etcdtest.Check(t, k.CheckRoom(dir))
	etcdtest.Check(t, os.Truncate(database, 15<<40)) // all of it is a hole
	keepErr := k.Keep(t.Context(), dir, etcd.Origin{}, "unseated")
	for _, err := range []error{k.CheckRoom(dir), keepErr} {
		text := fmt.Sprint(err)
		if !strings.HasPrefix(text, etcd.Unkept) || !strings.Contains(text, "backups delete") {
			t.Errorf("the error is %v", err)
		}
	}
}
