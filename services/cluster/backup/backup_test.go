package backup

import (
	"bytes"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/escrow"
)

var examiner etcd.Examiner

func TestMain(m *testing.M) {
	if os.Args[0] == smallDiskName {
		holdSmallDisk(os.Args[1])
	}
	examiner = etcdtest.Examiner()
	m.Run()
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		etcdtest.Check(t, err)
		return value
	}
}

// A controller is the only one of a cluster, on a real etcd.
type controller struct {
	*Source
	member    *etcdtest.Member
	recovery  age.Identity
	origin    etcd.Origin
	condemned []etcd.Damage
}

func newController(t *testing.T) *controller {
	private := must(ecdh.X25519().GenerateKey(rand.Reader))(t)
	owner := seed.Owner{RecoveryEncryption: must(x509.MarshalPKIXPublicKey(private.Public()))(t)}
	settings := &config.File{Cluster: config.Cluster{Name: "lab"}}
	settings.SetDefaults()
	id, secrets, err := identity.Bootstrap(seed.Seed{Name: "a", Owner: owner, Cluster: settings.Cluster})
	etcdtest.Check(t, err)
	key, state := must(pki.ParseCertificate(id.Credential))(t), t.TempDir()
	self := &membership.Member{Name: id.Name, Key: key.Certificate.RawSubjectPublicKeyInfo, EtcdID: "1", Voter: true}
	cache := membership.NewCache(id.Name, key, membership.List{Members: map[string]*membership.Member{id.Name: self}})
	c := &controller{member: etcdtest.Alone(t), recovery: must(escrow.Identity(private))(t)}
	client := c.member.Dial()
	c.Source = &Source{
		archiver:     Archiver{State: state, Dir: filepath.Join(state, "backups"), Examiner: examiner},
		dir:          c.member.Dir(),
		id:           id,
		secrets:      &identity.ControllerSecrets{Secrets: secrets},
		etcd:         client,
		members:      membership.NewStore(client, cache, secrets, id.Cluster),
		settings:     must(configrollout.Open(t.Context(), client, cache, secrets.Keys(), settings))(t),
		reportDamage: func(d etcd.Damage) { c.condemned = append(c.condemned, d) },
	}
	etcdtest.Check(t, c.members.Open(t.Context()))
	c.origin = *etcd.OriginOf(id, secrets, cache.View().List)
	return c
}

func (c *controller) database() string { return filepath.Join(c.dir, "member/snap/db") }

func (c *controller) put(t *testing.T, key, value string) int64 {
	return must(c.etcd.Put(t.Context(), key, value))(t).Header.Revision
}

// rot changes bytes in a file where they lie, as a bad disk would.
func rot(t *testing.T, path, old, with string) {
	t.Helper()
	content, f := must(os.ReadFile(path))(t), must(os.OpenFile(path, os.O_WRONLY, 0))(t)
	defer f.Close()
	if !bytes.Contains(content, []byte(old)) {
		t.Fatalf("%s holds no %q", path, old)
	}
	for at := bytes.Index(content, []byte(old)); at >= 0; at = bytes.Index(content, []byte(old)) {
		copy(content[at:], with)
		must(f.WriteAt([]byte(with), int64(at)))(t)
	}
}

// schedule takes a scheduled backup, under a retention of one.
func (c *controller) schedule(t *testing.T) (backupfile.Entry, error) {
	all := must(backupfile.List(c.archiver.Dir))(t)
	for i, e := range all { // or else two of one second would have one name
		older := strings.Replace(e.Name, e.Time.Format("-2006"), fmt.Sprint("-", e.Time.Year()-1), 1)
		etcdtest.Check(t, os.Rename(filepath.Join(c.archiver.Dir, e.Name), filepath.Join(c.archiver.Dir, older)))
		all[i], _ = backupfile.Parse(older, e.Size)
	}
	return c.takeScheduled(t.Context(), all, must(c.lineage(t.Context(), 0))(t), 1)
}

func (c *controller) expectScheduled(t *testing.T, want int) {
	t.Helper()
	if all := must(backupfile.List(c.archiver.Dir))(t); len(all) != want {
		t.Errorf("there should be %d scheduled backups: %v", want, all)
	}
}

func TestADamagedDatabaseMakesNoBackupAndDeletesNone(t *testing.T) {
	c := newController(t)
	c.put(t, "/registry/ballot", "all-in-favour")
	good := must(c.schedule(t))(t)
	rot(t, c.database(), "\x0a\x10/registry/ballot", "\xff\xff") // the record's first field
	_, err := c.schedule(t)
	if err == nil || !strings.HasPrefix(err.Error(), etcd.Damaged) || len(c.condemned) != 1 {
		t.Errorf("the error is %v, and etcd was told of %q", err, c.condemned)
	}
	if all := must(backupfile.List(c.archiver.Dir))(t); len(all) != 1 || all[0].Size != good.Size {
		t.Errorf("the good backup is %v, and there are %v", good, all)
	}
	if c.Examine(t.Context()) == nil {
		t.Error("an examination alone does not find it")
	}
}

func TestAChangedValueIsFoundWithNoOtherMember(t *testing.T) {
	c := newController(t)
	c.put(t, "/registry/ballot", "all-in-favour")
	must(c.schedule(t))(t)
	rot(t, c.database(), "all-in-favour", "all-against!!")
	for range 2 {
		if _, err := c.schedule(t); err == nil || !strings.Contains(err.Error(), `"/registry/ballot" has changed`) {
			t.Errorf("the error is %v", err)
		}
	}
	c.expectScheduled(t, 1)
	c.put(t, "/registry/ballot", "all-in-favour")
	must(c.schedule(t))(t)
	c.expectScheduled(t, 1)
	if len(c.condemned) > 0 {
		t.Errorf("etcd was stopped for one value: %q", c.condemned)
	}
}

func TestRetentionLeavesKeptBackupsAndOtherEpochs(t *testing.T) {
	c := newController(t)
	kept := must(c.Keep(t.Context(), "upgrade"))(t)
	first := must(c.schedule(t))(t)
	// As after a restore, the recovery epoch begins later than the epoch was written.
	recoveryEpoch := c.put(t, "key", "value")
	next := must(c.lineage(t.Context(), recoveryEpoch))(t)
	again := must(c.lineage(t.Context(), recoveryEpoch))(t)
	if next.name == first.Epoch || next.id != first.ID || again != next {
		t.Errorf("the epoch %s is followed by %v, and then by %v", first.Epoch, next, again)
	}
	for range 3 {
		must(c.schedule(t))(t)
	}
	c.expectScheduled(t, 2)
	if h := must(backupfile.ReadHeader(kept))(t); h.Kept != "upgrade" || !h.Examined {
		t.Errorf("the kept one is %+v", h)
	}
}

func TestALineageOwnsTheFirstReleasesBackupsOfItsRecoveryEpochOnly(t *testing.T) {
	headers := map[string]backupfile.Header{
		"first": {Revision: 7}, "restored": {Revision: 5e9 + 7}, "kept": {Kept: "upgrade"},
	}
	header := func(name string) (backupfile.Header, error) {
		if h, ok := headers[name]; ok {
			return h, nil
		}
		return backupfile.Header{}, os.ErrNotExist
	}
	all := []backupfile.Entry{
		{Name: "first", ID: "id"}, {Name: "restored", ID: "id"}, {Name: "kept", ID: "id"},
		{Name: "unreadable", ID: "id"},
		{Name: "twin", ID: "id", Epoch: "other"}, {Name: "stranger", ID: "other", Epoch: "own"},
		{Name: "own", ID: "id", Epoch: "own"},
	}
	for recoveryEpoch, want := range map[int64]string{0: "first own ", 5e9: "restored own ", 9e9: "own "} {
		got := ""
		present := lineage{id: "id", name: "own", recoveryEpoch: recoveryEpoch}
		for _, e := range present.expired(all, backupfile.Entry{Time: time.Now()}, header, 1, 1) {
			got += e.Name + " "
		}
		if got != want {
			t.Errorf("in the recovery epoch %d these go: %s", recoveryEpoch, got)
		}
	}
}
