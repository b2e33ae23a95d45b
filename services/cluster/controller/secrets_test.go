package controller

import (
	"bytes"
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/escrow"
)

func TestMain(m *testing.M) {
	examiner = etcdtest.Examiner()
	m.Run()
}

var examiner etcd.Examiner

func TestNothingGoesWhileTheDataCannotBeSaved(t *testing.T) {
	root := t.TempDir()
	files := []string{
		layout.ControllerSecrets,
		layout.PKICache,
		layout.EtcdData + "/member/snap/db",
		layout.UpgradeSnapshot,
	}
	for _, path := range append(files, layout.Backups) { // a file in place of that dir
		etcdtest.Check(t, atomicfile.WriteFile(root+path, []byte("content"), 0o600))
	}
	etcdtest.Check(t, membership.ListFormat.Save(root+layout.MemberList, membership.List{}))
	k := backup.Archiver{State: root + layout.State, Dir: root + layout.Backups, Examiner: examiner}
	for _, left := range [][]string{files, files[:3]} {
		err := saveAndErase(t.Context(), root, &identity.Identity{}, identity.ControllerSecrets{}, k, nil)
		if reason.Of(err) != reason.EtcdDataNotSaved || !strings.HasPrefix(err.Error(), etcd.Unkept) {
			t.Errorf("the error is %v", err)
		}
		for _, path := range left {
			if _, err := os.Stat(filepath.Join(root, path)); err != nil {
				t.Error(err)
			}
		}
		etcdtest.Check(t, os.RemoveAll(root+layout.UpgradeSnapshot))
	}
}

func TestADeadDiskDoesNotKeepANodeInEtcdAndItsKeysAreKept(t *testing.T) {
	root := t.TempDir()
	recovery, err := ecdh.X25519().GenerateKey(rand.Reader)
	etcdtest.Check(t, err)
	public, err := x509.MarshalPKIXPublicKey(recovery.Public())
	etcdtest.Check(t, err)
	id, secrets, err := identity.Bootstrap(seed.Seed{Name: "first", Owner: seed.Owner{RecoveryEncryption: public}})
	etcdtest.Check(t, err)
	held := identity.ControllerSecrets{Secrets: secrets}
	etcdtest.Check(t, identity.ControllerSecretsFormat.Save(root+layout.ControllerSecrets, held))
	etcdtest.Check(t, membership.ListFormat.Save(root+layout.MemberList, membership.List{}))
	etcdtest.Check(t, os.Symlink(root+"/run/mnt/fast/etcd", root+layout.EtcdData))
	k := backup.Archiver{State: root + layout.State, Dir: root + layout.Backups, Examiner: examiner}

	etcdtest.Check(t, saveAndErase(t.Context(), root, id, held, k, errors.New("the disk fast is not there")))
	for _, path := range []string{layout.ControllerSecrets, layout.EtcdData} {
		if _, err := os.Lstat(root + path); err == nil {
			t.Errorf("%s is still there", path)
		}
	}
	kept, err := backupfile.ListAll(k.Dir)
	if err != nil || len(kept) != 1 || kept[0].Kept != "keys-raw" {
		t.Fatalf("the backups are %+v: %v", kept, err)
	}
	file, err := os.ReadFile(filepath.Join(backupfile.KeptIn(k.Dir), kept[0].Name))
	etcdtest.Check(t, err)
	reader, err := backupfile.NewReader(bytes.NewReader(file))
	etcdtest.Check(t, err)
	key, err := escrow.Identity(recovery)
	etcdtest.Check(t, err)
	line, err := reader.Open(key, io.Discard)
	etcdtest.Check(t, err)
	contents, err := backup.ContentsFormat.Decode(line)
	if err != nil || !bytes.Equal(contents.Secrets.ClusterKey, secrets.ClusterKey) {
		t.Errorf("the backup lacks the cluster key: %v", err)
	}
}

func TestTheListOfABootstrapErasesNoLaterData(t *testing.T) {
	h := SecretsLoader{MountEtcd: func(context.Context, string) error { return errors.New("it went on to erase") }}
	err := h.leaveEtcd(t.Context(), identity.ControllerSecrets{ID: "8e9e05c52164694d"}, identity.BootstrapEtcdID)
	if err == nil || !strings.Contains(err.Error(), layout.MemberList) {
		t.Errorf("the error is %v", err)
	}
}

func TestADiskGetsAMinuteToAppear(t *testing.T) {
	for appearsAfter, want := range map[time.Duration]bool{0: true, 55 * time.Second: true, 2 * time.Minute: false} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			h := SecretsLoader{MountEtcd: func(context.Context, string) error {
				if time.Since(began) < appearsAfter {
					return errors.New("it is not there")
				}
				return nil
			}}
			if err := h.awaitDisk(t.Context(), "machine"); (err == nil) != want {
				t.Errorf("for a disk that appears after %s, the error is %v", appearsAfter, err)
			}
		})
	}
}
