package update

import (
	"bytes"
	"crypto/x509"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/signing"
)

func written(t testing.TB, h Header, key *signing.Key) []byte {
	var out bytes.Buffer
	kernel, root := imagetest.Parts(t)
	imagetest.Must(t, Write(&out, h, kernel, root, key))
	return out.Bytes()
}

// take does what a node does, and returns all that it would install.
func take(file []byte, key signing.Key) (string, error) {
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return "", err
	}
	r, err := Open(bytes.NewReader(file))
	if err != nil {
		return "", err
	}
	if err := r.Verify(public); err != nil {
		return "", err
	}
	all := bytes.NewBuffer(slices.Concat(r.header, r.Kernel))
	err = r.CopyRoot(all)
	return all.String(), err
}

func TestOnlyTheKeysOwnUpdateIsTaken(t *testing.T) {
	key, other, h := imagetest.Key(t), imagetest.Key(t), Header{Release: imagetest.Release(), Architecture: "amd64"}
	unsigned, err := Open(bytes.NewReader(written(t, h, nil)))
	var signed bytes.Buffer
	imagetest.Must(t, err)
	imagetest.Must(t, unsigned.Sign(&signed, key))
	if _, err := take(signed.Bytes(), key); err != nil {
		t.Fatal(err)
	}
	renamed := h
	renamed.Version = "other"
	for want, file := range map[string][]byte{
		"is not signed":          written(t, h, nil),
		"another key":            written(t, h, &other),
		"do not belong together": written(t, renamed, &key),
		"not a Keelson update":   nil,
		"newer release":          bytes.Replace(signed.Bytes(), []byte(`"version":1`), []byte(`"version":2`), 1),
	} {
		if _, err := take(file, key); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got: %v", want, err)
		}
	}
}

// Padding may change, and the archive's empty end be missing. What is installed may not differ.
func TestNoChangedByteAndNoCutChangesWhatIsInstalled(t *testing.T) {
	key := imagetest.Key(t)
	good := written(t, Header{Release: imagetest.Release()}, &key)
	want, err := take(good, key)
	imagetest.Must(t, err)
	for at := 0; at < len(good); at += 7 {
		changed := slices.Clone(good)
		changed[at] ^= 1
		for _, file := range [][]byte{changed, good[:at]} {
			if got, err := take(file, key); err == nil && got != want {
				t.Fatalf("damage at byte %d was taken", at)
			}
		}
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(written(f, Header{Release: imagetest.Release()}, nil))
	f.Fuzz(func(t *testing.T, file []byte) {
		r, err := Open(bytes.NewReader(file))
		if err == nil && r.CopyRoot(io.Discard) == nil && r.Root.Size()+int64(len(r.Kernel)) > int64(len(file)) {
			t.Error("it holds more than the file does")
		}
	})
}
