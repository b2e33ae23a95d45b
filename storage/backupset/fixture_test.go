package backupset

import (
	"bytes"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/bucket/buckettest"
	"github.com/keelson-os/keelson/storage/escrow"
	"github.com/keelson-os/keelson/storage/packs"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A lab is one lineage of a cluster, with a bucket.
type lab struct {
	*buckettest.Service
	t      testing.TB
	header backupfile.Header
	ca     *pki.CA
	key    age.Identity
}

func newLab(t testing.TB) *lab {
	private, err := ecdh.X25519().GenerateKey(rand.Reader)
	check(t, err)
	public, err := x509.MarshalPKIXPublicKey(private.Public())
	check(t, err)
	l := &lab{Service: buckettest.New(t), t: t}
	l.key, err = escrow.Identity(private)
	check(t, err)
	l.ca, err = pki.NewCA("node")
	check(t, err)
	l.header = backupfile.Header{
		Cluster: "lab",
		ID:      "abcd2345",
		Epoch:   "0fgh2345",
		Time:    time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC),
		Owner:   seed.Owner{RecoveryEncryption: public},
	}
	return l
}

func (l *lab) file(content []byte) *os.File {
	path := filepath.Join(l.t.TempDir(), "backup")
	check(l.t, os.WriteFile(path, content, 0o600))
	f, err := os.Open(path)
	check(l.t, err)
	l.t.Cleanup(func() { f.Close() })
	return f
}

// state returns the state of a backup that is an hour newer than the last.
func (l *lab) state() []byte {
	l.header.Time = l.header.Time.Add(time.Hour)
	var out bytes.Buffer
	snapshot := sha256.Sum256(nil)
	_, err := backupfile.Write(&out, l.header, l.ca, []byte("{}"), bytes.NewReader(snapshot[:]))
	check(l.t, err)
	return out.Bytes()
}

// begin uploads a new state.
func (l *lab) begin() (*Upload, backupfile.Entry) {
	state := l.state()
	l.Set(l.header.Name(), state)
	u, err := NewUpload(l.Bucket, l.file(state))
	check(l.t, err)
	e, _ := backupfile.Parse(l.header.Name(), int64(len(state)))
	return u, e
}

// put stores volumes that are given as "NAME:PACK,PACK", or as "NAME" for one that fails. A pack is its own content.
func (l *lab) put(to Destination, volumes ...string) (m Manifest) {
	for _, text := range volumes {
		name, contents, captured := strings.Cut(text, ":")
		v := Volume{Name: name, Details: Details{Namespace: "shop", Claim: "claim-of-" + name}}
		if !captured {
			v.Error = "its node is down"
		}
		for content := range strings.FieldsFuncSeq(contents, func(r rune) bool { return r == ',' }) {
			sum, err := to.PutPack(l.t.Context(), name, []byte(content))
			check(l.t, err)
			v.Packs = append(v.Packs, packs.Info{Serial: uint64(len(v.Packs)), Sum: sum, Size: int64(len(content))})
		}
		m.Volumes = append(m.Volumes, v)
	}
	return m
}

// backUp makes a finished backup in the bucket.
func (l *lab) backUp(volumes ...string) backupfile.Entry {
	u, e := l.begin()
	check(l.t, u.Finish(l.t.Context(), l.put(u, volumes...), l.ca))
	return e
}

// backUpToFile returns a whole backup's file.
func (l *lab) backUpToFile(volumes ...string) []byte {
	var out bytes.Buffer
	f, err := NewFile(&out, l.file(l.state()))
	check(l.t, err)
	check(l.t, f.Finish(l.t.Context(), l.put(f, volumes...), l.ca))
	return out.Bytes()
}

func (l *lab) open(name string) *Set {
	s, err := Open(l.file(l.Get(name)))
	check(l.t, err)
	s.UseBucket(l.Bucket)
	return s
}

// read returns the packs of a set, as put takes them.
func (l *lab) read(s *Set) (volumes []string, err error) {
	m, err := s.Manifest(l.t.Context())
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, v := range m.Volumes {
		var contents []string
		errs = append(errs, s.ReadPacks(l.t.Context(), v, func(_ string, pack []byte) error {
			contents = append(contents, string(pack))
			return nil
		}))
		volumes = append(volumes, strings.TrimSuffix(v.Name+":"+strings.Join(contents, ","), ":"))
	}
	return volumes, errors.Join(errs...)
}

func (l *lab) lineage() Lineage { return Lineage{ID: l.header.ID, Epoch: l.header.Epoch} }

func (l *lab) packName(volume, content string) string {
	return l.lineage().packName(volume, sha256.Sum256([]byte(content)))
}

func (l *lab) retention(wanted ...string) Retention {
	return Retention{Bucket: l.Bucket, Lineage: l.lineage(), Wanted: wanted}
}

// wantPacks checks the contents of all packs in the bucket.
func (l *lab) wantPacks(want ...string) {
	l.t.Helper()
	var got []string
	for _, name := range l.Names() {
		if strings.HasPrefix(name, "packs/") {
			got = append(got, string(l.Get(name)))
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		l.t.Errorf("the bucket has the packs %q, and should have %q", got, want)
	}
}

// wantBackups checks what the bucket lists, and that nothing is left of other backups.
func (l *lab) wantBackups(want ...backupfile.Entry) {
	l.t.Helper()
	got, err := List(l.t.Context(), l.Bucket)
	check(l.t, err)
	if !slices.EqualFunc(got, want, func(a Entry, b backupfile.Entry) bool { return a.Entry == b }) {
		l.t.Errorf("the bucket has %v, and should have %v", got, want)
	}
}

func wantError(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("the error is %v, and should say %q", err, part)
	}
}
