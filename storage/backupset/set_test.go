package backupset

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/packs"
)

func TestAManifestShowsItsClaimsOnlyToTheRecoveryKey(t *testing.T) {
	l := newLab(t)
	u, e := l.begin()
	want := l.put(u, "db:one,two", "lost")
	want.OptedOut = []string{"shop/cache"}
	want.Volumes[0].Labels = map[string]string{"app": "postgres"}
	want.Volumes[0].Time, want.Volumes[0].Root = time.Unix(1e9, 0).UTC(), []byte("root")
	check(t, u.Finish(t.Context(), want, l.ca))

	for _, secret := range []string{"shop", "claim-of", "postgres", "node is down"} {
		if bytes.Contains(l.Get(manifestName(e.Name)), []byte(secret)) {
			t.Errorf("the manifest shows %q", secret)
		}
	}
	sealed, err := l.open(e.Name).Manifest(t.Context())
	check(t, err)
	if !sealed.Holds("db") || sealed.Holds("lost") || len(sealed.Missing()) != 1 || sealed.PackBytes() != 6 {
		t.Errorf("without the key it is %+v", sealed)
	}
	if got, err := sealed.Unseal(l.key); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it is %+v, and should be %+v: %v", got, want, err)
	}
	if _, err := sealed.Unseal(newLab(t).key); !errors.Is(err, backupfile.ErrWrongKey) {
		t.Errorf("another key gives %v", err)
	}
}

func TestAControllerAddsToAManifestThatItCannotOpen(t *testing.T) {
	l := newLab(t)
	u, e := l.begin()
	if _, err := u.Manifest(t.Context()); !errors.Is(err, ErrNoVolumes) {
		t.Errorf("before it is finished: %v", err)
	}
	first := l.put(u, "db:one", "lost")
	first.OptedOut = []string{"shop/cache"}
	check(t, u.Finish(t.Context(), first, l.ca))
	m, err := u.Manifest(t.Context())
	check(t, err)
	retried := l.put(u, "lost:two").Volumes[0]
	m.Volumes[1] = retried
	check(t, u.Finish(t.Context(), m, l.ca))

	m, err = ReadManifest(t.Context(), l.Bucket, e.Name)
	check(t, err)
	first.Volumes[1] = retried
	if got, err := m.Unseal(l.key); err != nil || !reflect.DeepEqual(got, first) {
		t.Errorf("it is %+v: %v", got, err)
	}
}

func TestEveryCutAndEveryChangeOfAManifestIsRefused(t *testing.T) {
	l := newLab(t)
	stored := l.Get(manifestName(l.backUp("db:one,two", "lost").Name))
	refused := func(data []byte) bool {
		_, _, err := decode(bytes.NewReader(data))
		return IsUnusable(err)
	}
	for i := range stored {
		changed := bytes.Clone(stored)
		changed[i] ^= 1
		if !refused(changed) || !refused(stored[:i]) {
			t.Errorf("a change or a cut at %d of %d goes unnoticed", i, len(stored))
		}
	}
	if refused(stored) || !refused(append(stored, 0)) {
		t.Error("its end is not noticed")
	}
}

func TestAManifestCountsOnlyForItsOwnStateAndSigner(t *testing.T) {
	l := newLab(t)
	older, e := l.backUp("db:old"), l.backUp("db:new")
	s := l.open(e.Name)
	forge := func(id stateID, by *lab) error {
		forged, err := Manifest{}.encode(id, by.ca)
		check(t, err)
		l.Set(manifestName(e.Name), forged)
		_, err = s.Manifest(t.Context())
		return err
	}
	check(t, forge(s.id, l))
	stranger := newLab(t)
	wantError(t, forge(stateID{header: s.Header, signer: stranger.ca.Certificate, sum: s.id.sum}, stranger),
		"not signed by the CA")
	u, err := NewUpload(l.Bucket, l.file(l.Get(e.Name)))
	check(t, err)
	_, err = u.Manifest(t.Context())
	wantError(t, err, "not signed by the CA")
	wantError(t, forge(stateID{header: s.Header, signer: s.Signer}, l), "belongs to another backup")

	l.Set(manifestName(e.Name), l.Get(manifestName(older.Name)))
	_, err = s.Manifest(t.Context())
	wantError(t, err, "it is that of "+older.Name)
	if err := u.Finish(t.Context(), Manifest{}, stranger.ca); !errors.Is(err, ErrOtherSigner) {
		t.Errorf("another CA gives %v", err)
	}
}

func TestWhatANodeSendsCannotLeaveItsVolumeOrSpoilTheManifest(t *testing.T) {
	l := newLab(t)
	u, e := l.begin()
	f, err := NewFile(io.Discard, l.file(l.Get(e.Name)))
	check(t, err)
	for _, to := range []Destination{u, f} {
		for _, name := range []string{"", "..", "../other", "a/b", "a\n", strings.Repeat("a", 254)} {
			_, err := to.PutPack(t.Context(), name, []byte("x"))
			wantError(t, err, "not the name of a volume")
			wantError(t, to.Finish(t.Context(), Manifest{Volumes: []Volume{{Name: name}}}, l.ca), "not the name")
		}
		_, err := to.PutPack(t.Context(), "db", make([]byte, packs.MaxSize+1))
		wantError(t, err, "a pack cannot have")
		wantError(t, to.Finish(t.Context(), Manifest{Volumes: []Volume{{Name: "a"}, {Name: "a"}}}, l.ca), "twice")
		huge := Volume{Name: "a", Packs: []packs.Info{{Size: 1 << 40}}}
		wantError(t, to.Finish(t.Context(), Manifest{Volumes: []Volume{huge}}, l.ca), "has a pack of")
	}
	if names := l.Names(); len(names) != 1 {
		t.Errorf("the bucket has %v", names)
	}
}

func TestAManifestIsWrittenOnlyIfItsPacksAreThereOrCannotBeListed(t *testing.T) {
	l := newLab(t)
	u, e := l.begin()
	m := l.put(u, "db:a,b,c,d,e,f,g,long")
	l.Set(l.packName("db", "g"), nil)
	l.Set(l.packName("db", "long"), []byte("lo"))
	missing, _ := errors.AsType[MissingPackError](u.Finish(t.Context(), m, l.ca))
	if missing != (MissingPackError{Pack: l.packName("db", "g"), Count: 2}) || l.Get(manifestName(e.Name)) != nil {
		t.Errorf("it misses %+v", missing)
	}
	l.Refuse(func(method, _ string) bool { return method != http.MethodPut })
	check(t, u.Finish(t.Context(), l.put(u, "db:g"), l.ca))
}

func TestStoredListsOnlyTheVolumesOwnPacks(t *testing.T) {
	l := newLab(t)
	l.backUp("db:former-epoch")
	l.header.Epoch = "0zzz2345"
	u, _ := l.begin()
	want := l.put(u, "db:own", "db2:other").Volumes[0].Packs[0]
	l.Set(l.lineage().volumeDir("db")+"notes", []byte("x"))
	count := 0
	for p, err := range u.Stored(t.Context(), "db") {
		count++
		if err != nil || p.Sum != want.Sum || p.Size != want.Size || p.Written.IsZero() {
			t.Errorf("got %+v: %v", p, err)
		}
	}
	if count != 1 {
		t.Errorf("it lists %d", count)
	}
	l.header.Epoch = ""
	_, err := NewUpload(l.Bucket, l.file(l.state()))
	wantError(t, err, "names no epoch")
}

func TestAFileHoldsWhatTheBucketDoes(t *testing.T) {
	l := newLab(t)
	want := []string{"db:one,two", strings.Repeat("long", 60) + ":three", "lost"}
	e := l.backUp(want...)
	var fetched bytes.Buffer
	var done, total int64
	check(t, l.open(e.Name).WriteFile(t.Context(), &fetched, func(d, t int64) { done, total = d, t }))
	if done != 11 || total != 11 {
		t.Errorf("it copied %d of %d bytes", done, total)
	}
	for _, file := range [][]byte{fetched.Bytes(), l.backUpToFile(want...)} {
		s, err := Open(l.file(file))
		check(t, err)
		if got, err := l.read(s); err != nil || !slices.Equal(got, want) || !IsFile(bytes.NewReader(file)) {
			t.Errorf("it holds %q: %v", got, err)
		}
		if _, err := backupfile.NewReader(bytes.NewReader(file)); !errors.Is(err, atomicfile.ErrNewer) {
			t.Errorf("a release that knows no volumes says: %v", err)
		}
	}
}

func TestABackupWithNoVolumesIsTheStatesOwnFile(t *testing.T) {
	l := newLab(t)
	_, unfinished := l.begin()
	for _, e := range []backupfile.Entry{unfinished, l.backUp()} {
		var fetched bytes.Buffer
		check(t, l.open(e.Name).WriteFile(t.Context(), &fetched, nil))
		s, err := Open(l.file(fetched.Bytes()))
		check(t, err)
		_, err = s.Manifest(t.Context())
		if !errors.Is(err, ErrNoVolumes) || !bytes.Equal(fetched.Bytes(), l.Get(e.Name)) || IsFile(&fetched) {
			t.Errorf("%s: %v", e.Name, err)
		}
	}
}

func TestAFileOfAnotherKindOrALaterReleaseIsCalledThat(t *testing.T) {
	l := newLab(t)
	newer := bytes.Replace(l.backUpToFile("db:one"), []byte(`"version":2`), []byte(`"version":3`), 1)
	if _, err := Open(l.file(newer)); !errors.Is(err, atomicfile.ErrNewer) {
		t.Errorf("got %v", err)
	}
	for _, other := range []string{"", "thesis\n", `{"format":"keelson-update","version":2}` + "\n"} {
		_, err := Open(l.file([]byte(other)))
		wantError(t, err, "not a Keelson backup")
	}
}

func TestAFileThatIsCutShortIsNeverTakenForOneWithoutVolumes(t *testing.T) {
	l := newLab(t)
	file := l.backUpToFile("db:one,two")
	end := len(bytes.TrimRight(file, "\x00"))
	withState := 0
	for size := 0; size < end; size += 97 {
		s, err := Open(l.file(file[:size]))
		if err != nil {
			continue
		}
		withState++
		if _, err := s.Manifest(t.Context()); !errors.Is(err, backupfile.ErrDamaged) {
			t.Errorf("a cut at %d of %d gives %v", size, len(file), err)
		}
	}
	if withState == 0 {
		t.Error("the state is lost with the volumes")
	}
}

func TestDamageInAFileCostsOnlyItsOwnVolume(t *testing.T) {
	l := newLab(t)
	file := l.backUpToFile("db:spoiled", "web:sound")
	for part, want := range map[string]string{"spoiled": "is damaged", l.lineage().dir() + "db": "is missing"} {
		changed := bytes.Clone(file)
		changed[bytes.Index(file, []byte(part))] ^= 1
		s, err := Open(l.file(changed))
		check(t, err)
		got, err := l.read(s)
		wantError(t, err, l.packName("db", "spoiled")+" "+want)
		if !slices.Equal(got, []string{"db", "web:sound"}) {
			t.Errorf("it holds %q", got)
		}
	}
}

func TestAPackInTheBucketThatIsNotAsItWasIsNamed(t *testing.T) {
	l := newLab(t)
	s, name := l.open(l.backUp("db:one").Name), l.packName("db", "one")
	for _, content := range []string{"", "on", "one more", "two"} {
		l.Set(name, []byte(content))
		wantError(t, s.WriteFile(t.Context(), io.Discard, nil), "volume db: the pack "+name+" is damaged")
	}
	l.Set(name, nil)
	wantError(t, s.WriteFile(t.Context(), io.Discard, nil), name+" is missing")
}

func TestNewestWithFindsTheLastBackupThatHoldsEachVolume(t *testing.T) {
	l := newLab(t)
	first, second, damaged := l.backUp("a:1", "b:1"), l.backUp("a:2", "b"), l.backUp("a:3")
	l.Set(manifestName(damaged.Name), []byte("x"))
	l.begin()
	last := l.backUp("a:4", "b:4", "c:4")
	got, err := NewestWith(t.Context(), l.Bucket, []string{"a", "b", "c"},
		func(e backupfile.Entry) bool { return e != last })
	if err != nil || !reflect.DeepEqual(got, map[string]string{"a": second.Name, "b": first.Name}) {
		t.Errorf("got %v: %v", got, err)
	}
}

func FuzzOpen(f *testing.F) {
	l := newLab(f)
	file := l.backUpToFile("db:one,two", "lost")
	f.Add(file)
	f.Add(file[:len(file)/2])
	f.Fuzz(func(t *testing.T, input []byte) {
		l := &lab{t: t}
		s, err := Open(l.file(input))
		if err != nil {
			return
		}
		got, err := l.read(s)
		// Each process that fuzzes has keys of its own, so only the contents can be compared.
		if err == nil && !slices.Equal(got, []string{"db:one,two", "lost"}) {
			t.Errorf("it holds %q", got)
		}
	})
}
