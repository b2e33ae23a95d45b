package archive

import (
	"bytes"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"filippo.io/age"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/services/pki"
	"github.com/keelson-os/keelson/storage/escrow"
)

func snapshot(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	sum := sha256.Sum256(data)
	return append(data, sum[:]...)
}

func sample(t testing.TB, data []byte) ([]byte, age.Identity) {
	private, err1 := ecdh.X25519().GenerateKey(rand.Reader)
	public, err2 := x509.MarshalPKIXPublicKey(private.Public())
	key, err3 := escrow.Identity(private)
	signer, err4 := pki.NewAuthority("node")
	var file bytes.Buffer
	_, err := Write(&file, Header{Cluster: "lab", Owner: seed.Owner{RecoveryEncryption: public}}, signer, []byte("{}"), bytes.NewReader(data))
	if err := errors.Join(err, err1, err2, err3, err4); err != nil {
		t.Fatal(err)
	}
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
	for _, key := range []age.Identity{key, age.NewInjectedFileKeyIdentity(fileKey)} {
		var out bytes.Buffer
		if err := errors.Join(err, open(file, key, &out)); err != nil || !bytes.Equal(out.Bytes(), data) {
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
		if changed[i] ^= 1; open(changed, key, io.Discard) == nil || open(file[:i], key, io.Discard) == nil {
			t.Errorf("a change or a cut at %d of %d goes unnoticed", i, len(file))
		}
	}
	if err := open(append(file, 0), key, io.Discard); !errors.Is(err, ErrDamaged) {
		t.Errorf("a byte too many gives %v", err)
	}
	if err := open(bytes.Replace(file, []byte(`"version":1`), []byte(`"version":2`), 1), key, io.Discard); !errors.Is(err, durable.ErrNewer) {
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
