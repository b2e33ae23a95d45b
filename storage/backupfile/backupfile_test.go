package backupfile

import (
	"bytes"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"filippo.io/age"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/storage/escrow"
)

func snapshot(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	sum := sha256.Sum256(data)
	return append(data, sum[:]...)
}

func sample(t testing.TB, data []byte) ([]byte, age.Identity) {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	private, err := ecdh.X25519().GenerateKey(rand.Reader)
	check(err)
	public, err := x509.MarshalPKIXPublicKey(private.Public())
	check(err)
	key, err := escrow.Identity(private)
	check(err)
	signer, err := pki.NewCA("node")
	check(err)
	var file bytes.Buffer
	h := Header{Cluster: "lab", Owner: seed.Owner{RecoveryEncryption: public}}
	_, err = Write(&file, h, signer, []byte("{}"), bytes.NewReader(data))
	check(err)
	return file.Bytes(), key
}

func open(file []byte, key age.Identity, out io.Writer) error {
	r, err := NewReader(iotest.HalfReader(bytes.NewReader(file)))
	if err == nil {
		_, err = r.Open(key, out)
	}
	return err
}

func TestABackupOpensWithItsKeysAlone(t *testing.T) {
	data := snapshot(300_000)
	file, key := sample(t, data)
	fileKey, err := Unlock(bytes.NewReader(file), key)
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range []age.Identity{key, age.NewInjectedFileKeyIdentity(fileKey)} {
		var out bytes.Buffer
		if err := open(file, key, &out); err != nil || !bytes.Equal(out.Bytes(), data) {
			t.Errorf("%d of %d bytes came back: %v", out.Len(), len(data), err)
		}
	}
	if _, other := sample(t, data); !errors.Is(open(file, other, io.Discard), ErrWrongKey) {
		t.Error("another key is not called that")
	}
}

func TestEveryCutAndEveryChangeIsRefused(t *testing.T) {
	file, key := sample(t, snapshot(100))
	for i := range file {
		changed := bytes.Clone(file)
		changed[i] ^= 1
		if open(changed, key, io.Discard) == nil || open(file[:i], key, io.Discard) == nil {
			t.Errorf("a change or a cut at %d of %d goes unnoticed", i, len(file))
		}
	}
	if err := open(append(file, 0), key, io.Discard); !errors.Is(err, ErrDamaged) {
		t.Errorf("a byte too many gives %v", err)
	}
	newer := bytes.Replace(file, []byte(`"version":1`), []byte(`"version":2`), 1)
	if err := open(newer, key, io.Discard); !errors.Is(err, atomicfile.ErrNewer) {
		t.Errorf("a newer format gives %v", err)
	}
}

func TestASnapshotThatEtcdBrokeOffIsRefused(t *testing.T) {
	file, key := sample(t, snapshot(1000)[:900])
	if err := open(file, key, io.Discard); err == nil || !strings.Contains(err.Error(), "not whole") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyOurNamesAreBackups(t *testing.T) {
	h := Header{Cluster: "a-b", ID: "abcd2345", Time: time.Unix(1e9, 0)}
	if e, ok := Parse(h.Name(), 0); !ok || e.ID != h.ID || !e.Time.Equal(h.Time) {
		t.Errorf("%s is read as %+v", h.Name(), e)
	}
	for _, name := range []string{"../" + h.Name(), h.Name() + "\n", "notes.backup"} {
		if _, ok := Parse(name, 0); ok {
			t.Errorf("%q is taken for a backup", name)
		}
	}
}

func TestANameTellsItsEpochAndTheFirstReleaseTakesThatForAnotherCluster(t *testing.T) {
	firstRelease := regexp.MustCompile(`^[a-z0-9-]+-([a-z0-9]{8})-(\d{8}T\d{6}Z)\.backup$`)
	for _, epoch := range []string{"", NewEpoch()} {
		h := Header{Cluster: "lab-eastwing", ID: NewID(), Epoch: epoch, Time: time.Unix(1e9, 0)}
		if e, ok := Parse(h.Name(), 0); !ok || e.ID != h.ID || e.Epoch != epoch {
			t.Errorf("%s is read as %+v", h.Name(), e)
		}
		if parts := firstRelease.FindStringSubmatch(h.Name()); parts == nil || (parts[1] == h.ID) != (epoch == "") {
			t.Errorf("the first release reads %s as %q", h.Name(), parts)
		}
	}
}

func FuzzOpen(f *testing.F) {
	file, key := sample(f, snapshot(100))
	f.Add(file)
	f.Add(file[:len(file)/2])
	f.Fuzz(func(t *testing.T, input []byte) {
		if open(input, key, io.Discard) == nil && !bytes.HasPrefix(input, file[:len(file)-signatureSize]) {
			t.Error("something else than the backup has opened")
		}
	})
}
