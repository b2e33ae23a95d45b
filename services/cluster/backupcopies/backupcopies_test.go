package backupcopies

import (
	"bytes"
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/storage/backupfile"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type backup struct {
	offer peerapi.CopyOffer
	file  []byte
}

// take returns the backup of a lineage at a revision within it. The clock runs backwards, which must not matter.
func take(ca *pki.CA, lineage, revision int64, changes ...func(*backupfile.Header)) backup {
	h := backupfile.Header{
		Cluster:  "lab",
		ID:       "abcdefgh",
		Epoch:    fmt.Sprintf("0aaaaaa%c", 'a'+rune(lineage)),
		Time:     time.Unix(2e9-lineage*1000-revision, 0),
		Revision: lineage*1e9 + revision,
		Owner:    seed.Owner{RecoveryEncryption: recoveryKey()},
	}
	for _, change := range changes {
		change(&h)
	}
	var file bytes.Buffer
	must(backupfile.Write(&file, h, ca, []byte("{}"), strings.NewReader("snapshot")))
	return backup{peerapi.CopyOffer{Name: h.Name(), Size: int64(file.Len()), Revision: h.Revision}, file.Bytes()}
}

func recoveryKey() []byte {
	return must(x509.MarshalPKIXPublicKey(must(ecdh.X25519().GenerateKey(rand.Reader)).PublicKey()))
}

func (b backup) putOn(s *Shelf, ca *pki.CA) error {
	return s.Keep(b.offer, bytes.NewReader(b.file), ca)
}

func newShelf(t *testing.T) *Shelf { return &Shelf{Dir: filepath.Join(t.TempDir(), "copies")} }

func wantOnShelf(t *testing.T, s *Shelf, want ...backup) {
	t.Helper()
	if files := must(os.ReadDir(s.Dir)); len(files) != len(want) {
		t.Errorf("the shelf has %v, want %d copies", files, len(want))
	}
	for _, b := range want {
		if file, err := os.ReadFile(filepath.Join(s.Dir, b.offer.Name)); !bytes.Equal(file, b.file) {
			t.Errorf("%s is not on the shelf as it was sent: %v", b.offer.Name, err)
		}
	}
}

func TestACopyIsReplacedOnlyByAWholeLaterOneOfTheCluster(t *testing.T) {
	ca, s := must(pki.NewCA("node")), newShelf(t)
	first := take(ca, 0, 10)
	if err := first.putOn(s, ca); err != nil {
		t.Fatal(err)
	}
	cut, altered, misnamed, outside := take(ca, 0, 20), take(ca, 0, 20), take(ca, 0, 5), take(ca, 0, 20)
	cut.file = cut.file[:len(cut.file)-1]
	altered.file[len(altered.file)-70]++
	misnamed.offer.Revision = 20
	outside.offer.Name = "../" + outside.offer.Name
	huge := take(ca, 0, 20)
	huge.offer.Size = maxSize + 1
	for what, b := range map[string]backup{
		"cut short":   cut,
		"altered":     altered,
		"misnamed":    misnamed,
		"outside":     outside,
		"huge":        huge,
		"older":       take(ca, 0, 9),
		"foreign":     take(must(pki.NewCA("node")), 0, 20),
		"placeholder": take(ca, 0, 20, func(h *backupfile.Header) { h.Cluster = backupfile.Placeholder }),
		"raw":         take(ca, 0, 20, func(h *backupfile.Header) { h.Raw = "damaged" }),
	} {
		if b.putOn(s, ca) == nil {
			t.Errorf("it took a backup that is %s", what)
		}
		wantOnShelf(t, s, first)
	}
	// That of a full etcd has no epoch in its name.
	later := take(ca, 0, 20, func(h *backupfile.Header) { h.Epoch = "" })
	if err := later.putOn(s, ca); err != nil {
		t.Fatal(err)
	}
	wantOnShelf(t, s, later)
}

func TestADamagedCopyIsWantedAgain(t *testing.T) {
	ca, s := must(pki.NewCA("node")), newShelf(t)
	b := take(ca, 0, 10)
	for _, damaged := range [][]byte{b.file[:len(b.file)-1], []byte("junk")} {
		if err := b.putOn(s, ca); err != nil {
			t.Fatal(err)
		}
		wantOnShelf(t, s, b)
		if must(s.Wants(b.offer)) {
			t.Error("it wants what it has")
		}
		if err := os.WriteFile(filepath.Join(s.Dir, b.offer.Name), damaged, 0o600); err != nil {
			t.Fatal(err)
		}
		if !must(s.Wants(b.offer)) {
			t.Error("it is content with a damaged copy")
		}
	}
}

func TestRestoresDoNotCostTheLastCopiesFromBeforeThem(t *testing.T) {
	ca, s := must(pki.NewCA("node")), newShelf(t)
	var last []backup
	for lineage := range int64(maxLineages + 1) {
		newest := take(ca, lineage, 2)
		for _, b := range []backup{take(ca, lineage, 1), newest} {
			if err := b.putOn(s, ca); err != nil {
				t.Fatal(err)
			}
		}
		last = append(last, newest)
		wantOnShelf(t, s, last[max(len(last)-maxLineages, 0):]...)
	}
}

func TestOnlyTheCopiesOfTheLastTwoLineagesMayExceedTheRoom(t *testing.T) {
	var all []held
	for _, epoch := range []string{"c", "b", "a"} {
		all = append(all, held{Entry: backupfile.Entry{Name: epoch, Epoch: epoch, Size: maxTotal}})
	}
	if got := surplus(all, all[0]); !slices.Equal(got, all[2:]) {
		t.Errorf("it removes %+v", got)
	}
}

// inService runs a test's steps with a service's context.
func inService(t *testing.T, steps func(context.Context)) {
	done := make(chan struct{})
	graphtest.Run(t, graph.Service{Name: Name, Run: func(ctx context.Context) error {
		defer close(done)
		steps(ctx)
		return nil
	}})
	<-done
}

func TestTheLeaderSendsOneCopyEachToAFewWorkers(t *testing.T) {
	ca := must(pki.NewCA("node"))
	b := take(ca, 0, 10)
	path := filepath.Join(t.TempDir(), b.offer.Name)
	if err := os.WriteFile(path, b.file, 0o600); err != nil {
		t.Fatal(err)
	}
	v := membership.View{Self: "a", Leader: "b", Connected: map[string]bool{}}
	v.Members = map[string]*membership.Member{}
	for _, name := range strings.Split("abcdefghijklmnop", "") {
		v.Members[name], v.Connected[name] = &membership.Member{Name: name, Key: []byte(name)}, true
	}
	v.Members["a"].EtcdID, v.Members["b"].EtcdID, v.Connected["c"] = "1", "2", false
	asked, failure := "", map[string]error{}
	r := round{path: path, have: map[string]bool{}}
	r.send = func(_ context.Context, member string, offer peerapi.CopyOffer, file io.Reader) error {
		asked += member
		if err := failure[member]; err != nil {
			return err
		}
		return newShelf(t).Keep(offer, file, ca)
	}
	inService(t, func(ctx context.Context) {
		step := func(what, wantAsked string, wantWarning bool) {
			asked = ""
			if err := r.spread(ctx, v); asked != wantAsked || (err != nil) != wantWarning {
				t.Errorf("%s: it asked %q, want %q: %v", what, asked, wantAsked, err)
			}
		}
		step("not the leader", "", false)
		v.Leader = "a"
		for name := range v.Members {
			failure[name] = peerapi.ErrOldRelease
		}
		step("before an upgrade", "defghijklmnop", false)
		failure["d"] = errors.New("its disk is full")
		step("none takes it", "defghijklmnop", true)
		failure = map[string]error{"d": failure["d"]}
		step("one fails", "defghijkl", false)
		v.Connected["c"], failure = true, nil
		step("two return", "cd", false)
		step("all have it", "", false)
	})
}
