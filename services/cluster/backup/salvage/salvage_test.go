package salvage

import (
	"bytes"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/escrow"
)

var writer backup.Archiver

func TestMain(m *testing.M) {
	writer.Examiner = etcdtest.Examiner()
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestEtcdsDirectoryAloneMakesABackupThatEtcdRestores(t *testing.T) {
	member := etcdtest.Alone(t)
	client := member.Dial()
	// The member's directory is in an earlier one of this test's.
	dir := must(filepath.Glob(filepath.Join(filepath.Dir(t.TempDir()), "*", "alone")))[0]
	must(client.Put(t.Context(), "/registry/note", "worth keeping"))
	err := Write(t.Context(), writer, &bytes.Buffer{}, dir)
	if err == nil || !strings.Contains(err.Error(), "lacks the cluster's keys") {
		t.Errorf("with etcd's data alone: %v", err)
	}

	recovery := must(ecdh.X25519().GenerateKey(rand.Reader))
	settings := &config.File{}
	settings.SetDefaults()
	owner := seed.Owner{RecoveryEncryption: must(x509.MarshalPKIXPublicKey(recovery.Public()))}
	id, secrets, err := identity.Bootstrap(seed.Seed{Name: "first", Owner: owner, Cluster: settings.Cluster})
	if err != nil {
		t.Fatal(err)
	}
	list := membership.List{Revision: 7, Members: map[string]*membership.Member{"first": {Name: "first"}}}
	cache := membership.NewCache(id.Name, must(pki.ParseCertificate(id.Credential)), list)
	self, givesSelf := graphtest.Given("identity", id)
	held, givesSecrets := graphtest.Given("secrets", &identity.ControllerSecrets{Secrets: secrets})
	members, givesMembers := graphtest.Given("cache", cache)
	revisions := must(configrollout.Open(t.Context(), client, cache, secrets.Keys(), settings))
	store, givesStore := graphtest.Given("config", revisions)
	place, givesPlace := graphtest.Given("dir", dir)
	saver := KeySaver{Identity: self, ControllerSecrets: held, MemberCache: members, Config: store, EtcdDir: place}
	graphtest.Run(t, givesSelf, givesSecrets, givesMembers, givesStore, givesPlace, saver.Service())
	graphtest.Eventually(t, time.Minute, func() error {
		_, err := os.Stat(filepath.Join(dir, keysFile))
		return err
	})
	member.Stop()

	var file, data bytes.Buffer
	if err := Write(t.Context(), writer, &file, dir); err != nil {
		t.Fatal(err)
	}
	line := must(must(backupfile.NewReader(&file)).Open(must(escrow.Identity(recovery)), &data))
	contents := must(backup.ContentsFormat.Decode(line))
	sameKey := bytes.Equal(contents.Secrets.ClusterKey, secrets.ClusterKey)
	if !sameKey || contents.MemberList.Revision != 7 || contents.Config == nil {
		t.Errorf("the backup lacks the key, the list or the configuration")
	}
	saved, restored := filepath.Join(t.TempDir(), "snapshot"), filepath.Join(t.TempDir(), "restored")
	if err := os.WriteFile(saved, data.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath:   saved,
		OutputDataDir:  restored,
		Name:           "next",
		PeerURLs:       []string{"https://127.0.0.1:2380"},
		InitialCluster: "next=https://127.0.0.1:2380",
	}); err != nil {
		t.Fatal(err)
	}
	if !bytes.Contains(must(os.ReadFile(filepath.Join(restored, "member/snap/db"))), []byte("worth keeping")) {
		t.Error("the restored data lacks what was written")
	}
}
