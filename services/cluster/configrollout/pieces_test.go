package configrollout

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

const (
	password = "correct-horse"
	secret   = "---\n{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: " + password + "}}\n"
)

// bulk returns a manifest of ConfigMaps that can hardly be compressed. Their names are the same for every seed.
func bulk(seed byte, kib int) string {
	var text strings.Builder
	random, data := rand.NewChaCha8([32]byte{seed}), make([]byte, 48<<10)
	for i := range kib / 64 {
		_, _ = random.Read(data) // It never fails.
		fmt.Fprintf(&text, "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: part-%d}\nbinaryData: {data: %s}\n",
			i, base64.StdEncoding.EncodeToString(data))
	}
	return text.String()
}

func withManifest(manifest string, settings ...string) Change {
	const text = "apiVersion: keelson/v1\nkind: Cluster\naddons: [{name: shop, manifest: ''}]\n"
	return Change{
		Name:      "cluster.yaml",
		Text:      []byte(text + strings.Join(settings, "\n")),
		Manifests: map[string]string{"shop": manifest},
	}
}

func openEmpty(t *testing.T) *Store {
	t.Helper()
	first := &config.File{}
	first.SetDefaults()
	cache := membership.NewCache("a", pki.Certificate{}, membership.List{})
	s, err := Open(t.Context(), etcdtest.Alone(t).Dial(), cache, pki.Keyring{pki.NewClusterKey()}, first)
	etcdtest.Check(t, err)
	s.planSocket = filepath.Join(t.TempDir(), "nobody-listens")
	return s
}

// another returns the store of a further controller, which has cached nothing.
func another(t *testing.T, s *Store, keys pki.Keyring) *Store {
	t.Helper()
	other, err := Open(t.Context(), s.etcd, s.cache, keys, nil)
	etcdtest.Check(t, err)
	other.planSocket = s.planSocket
	return other
}

func head(t *testing.T, s *Store) Head {
	t.Helper()
	h, err := s.Head(t.Context())
	etcdtest.Check(t, err)
	return h
}

func rollOut(t *testing.T, s *Store, c Change) Outcome {
	t.Helper()
	out, err := s.Apply(t.Context(), c)
	etcdtest.Check(t, err)
	if out.Revision != 0 {
		etcdtest.Check(t, s.step(t.Context(), head(t, s), false))
	}
	return out
}

func manifestIn(t *testing.T, s *Store, revision int64, withSecrets bool) (text string) {
	t.Helper()
	etcdtest.Check(t, s.EachManifest(t.Context(), revision, withSecrets, func(_, manifest string) error {
		text += manifest
		return nil
	}))
	return text
}

// storedBytes checks that etcd has just the pieces that the history uses, and returns their size.
func storedBytes(t *testing.T, s *Store) (size int) {
	t.Helper()
	h := head(t, s)
	used, err := s.piecesInUse(t.Context(), h)
	etcdtest.Check(t, err)
	reply, err := s.etcd.Get(t.Context(), piecesPrefix, clientv3.WithPrefix())
	etcdtest.Check(t, err)
	wanted := used.of(h.History)
	for _, entry := range reply.Kvs {
		size += len(entry.Value)
		if wanted[string(entry.Key)] == 0 {
			t.Errorf("no revision uses %s", entry.Key)
		}
	}
	if len(reply.Kvs) != len(wanted) {
		t.Errorf("etcd has %d pieces, and the revisions use %d", len(reply.Kvs), len(wanted))
	}
	return size
}

func TestRevisionsShareThePiecesOfALargeAddon(t *testing.T) {
	s, manifest := openEmpty(t), bulk(1, 4096)+secret
	first := rollOut(t, s, withManifest(manifest))
	if !strings.Contains(first.Difference, "# ConfigMap default/part-63, version") || len(first.Difference) > 10000 {
		t.Errorf("the difference is %.2000s", first.Difference)
	}
	size := storedBytes(t, s)

	edited := strings.Replace(manifest, "{name: part-20}", "{name: part-20, labels: {a: b}}", 1)
	edited = strings.Replace(edited, password, password+"2", 1)
	difference := rollOut(t, s, withManifest(edited)).Difference
	if !strings.Contains(difference, "labels: {a: b}") || strings.Contains(difference, "part-21") ||
		strings.Contains(difference, password) {
		t.Errorf("the difference is %.2000s", difference)
	}
	if grown := storedBytes(t, s) - size; grown > size/5 {
		t.Errorf("two small edits of %d bytes took %d more", size, grown)
	}
	other := another(t, s, s.keys)
	if manifestIn(t, other, 2, true) != manifest || manifestIn(t, other, 3, true) != edited {
		t.Error("a manifest has changed")
	}
	if shown, err := other.Get(t.Context(), 0); err != nil || !shown.ManifestsLeftOut {
		t.Errorf("in one reply: %t, %v", shown.ManifestsLeftOut, err)
	}

	// What "config get" prints of revision 2 can be applied, and brings its Secret back.
	hidden := manifestIn(t, other, 2, false)
	if strings.Contains(hidden, password) {
		t.Error("the password is shown")
	}
	if out := rollOut(t, other, withManifest(hidden)); manifestIn(t, s, out.Revision, true) != manifest {
		t.Error("the placeholder was not filled in")
	}
	if out := rollOut(t, other, withManifest(hidden)); out.Difference != "" {
		t.Errorf("the same file differs by %s", out.Difference)
	}
}

func TestDocumentsArePickedHoweverTheTextIsWritten(t *testing.T) {
	const text = "0123456789"
	var wanted []document
	for _, span := range [][2]int{{0, 1}, {1, 5}, {7, 10}} {
		wanted = append(wanted, document{Document: config.Document{From: span[0], To: span[1]}})
	}
	for size := 1; size <= len(text); size++ {
		picker := &documentPicker{wanted: wanted}
		for part := range slices.Chunk([]byte(text), size) {
			_, _ = picker.Write(part) // It never fails.
		}
		if got := strings.Join(picker.texts, " "); got != "0 1234 789" {
			t.Errorf("in writes of %d bytes: %s", size, got)
		}
	}
}

func TestPiecesOpenOnlyWithTheClusterKeyAndOutlastItsRotation(t *testing.T) {
	s := openEmpty(t)
	rollOut(t, s, withManifest(secret))
	reply, err := s.etcd.Get(t.Context(), "/", clientv3.WithPrefix())
	etcdtest.Check(t, err)
	for _, entry := range reply.Kvs {
		inflated, _ := io.ReadAll(flate.NewReader(bytes.NewReader(entry.Value))) // It should fail.
		if bytes.Contains(append(inflated, entry.Value...), []byte(password)) {
			t.Errorf("%s holds the password", entry.Key)
		}
	}
	idIn := func(s *Store) string {
		f, err := s.InForce(t.Context())
		etcdtest.Check(t, err)
		_, stored, err := declaredAddons(f)
		etcdtest.Check(t, err)
		return stored["shop"]
	}
	id, next := idIn(s), pki.NewClusterKey()
	etcdtest.Check(t, another(t, s, pki.Keyring{next, s.keys[0]}).Reseal(t.Context()))
	if _, err := another(t, s, s.keys).Get(t.Context(), 0); err == nil {
		t.Error("the old key still opens it")
	}
	rotated := another(t, s, pki.Keyring{next})
	out := rollOut(t, rotated, withManifest(secret, "labels: {a: b}"))
	if manifestIn(t, rotated, out.Revision, true) != secret || idIn(rotated) != id {
		t.Error("the manifest or its ID has changed")
	}
}

func TestTheHistoryStaysWithinItsPartOfTheQuota(t *testing.T) {
	const quota = "consensus: {quotaMiB: 32}"
	s := openEmpty(t)
	for seed := range byte(6) {
		rollOut(t, s, withManifest(bulk(seed, 3072), quota))
		if size := storedBytes(t, s); size > 8<<20 {
			t.Fatalf("the pieces have %d bytes", size)
		}
	}
	h := head(t, s)
	if len(h.History) != 3 || manifestIn(t, s, h.History[0].Number, true) != bulk(3, 3072) {
		t.Errorf("the history is %+v", h.History)
	}
	_, err := s.Apply(t.Context(), withManifest(bulk(9, 6144), quota))
	if !strings.Contains(fmt.Sprint(err), "raise consensus.quotaMiB") {
		t.Errorf("add-ons of more than an eighth of the quota: %v", err)
	}
	// What has been collected still takes space, since nothing compacts this etcd.
	for seed := byte(10); err == nil || seed == 10; seed++ {
		if _, err = s.Apply(t.Context(), withManifest(bulk(seed, 3072), quota)); err == nil {
			etcdtest.Check(t, s.step(t.Context(), head(t, s), false))
		}
	}
	status, statusErr := s.etcd.Status(t.Context(), s.etcd.Endpoints()[0])
	etcdtest.Check(t, statusErr)
	if reason.Of(err) != reason.EtcdFull || status.DbSizeInUse > 32<<20 {
		t.Errorf("with %d bytes in use: %v", status.DbSizeInUse, err)
	}
	storedBytes(t, s)
}

func TestAnInterruptedChangeIsCollectedAndCanNoLongerCommit(t *testing.T) {
	s := openEmpty(t)
	h := head(t, s)
	base, err := s.contents(t.Context(), h.Base)
	etcdtest.Check(t, err)
	next, err := s.requested(t.Context(), h, base, withManifest(bulk(1, 1024)))
	etcdtest.Check(t, err)
	packed, err := s.pack(next)
	etcdtest.Check(t, err)
	slow, err := s.takeTurn(t.Context(), h)
	etcdtest.Check(t, err)
	etcdtest.Check(t, slow.store(t.Context(), packed, pieceSizes{}))

	// Another change collects those pieces, and has not committed either.
	fast, err := s.takeTurn(t.Context(), h)
	etcdtest.Check(t, err)
	_, err = fast.collect(t.Context(), pieceSizes{})
	etcdtest.Check(t, err)
	if size := storedBytes(t, s); size != 0 {
		t.Errorf("%d bytes are left", size)
	}
	if committed, err := s.commitIf(t.Context(), h, []clientv3.Cmp{slow.hasTurn()}); committed || err != nil {
		t.Errorf("it has committed without its pieces: %v", err)
	}
	rollOut(t, s, withManifest(bulk(2, 1024)))
	if _, err := slow.collect(t.Context(), pieceSizes{}); reason.Of(err) != reason.ConfigConflict {
		t.Errorf("collecting out of turn: %v", err)
	}
	storedBytes(t, s)
}

func TestOfChangesAtOnceOneIsAppliedWhole(t *testing.T) {
	s := openEmpty(t)
	for round := range byte(4) {
		var all sync.WaitGroup
		var mu sync.Mutex
		var won []string
		for i := range byte(3) {
			controller := another(t, s, s.keys)
			manifest := bulk(0, 512) + strings.ReplaceAll(bulk(10*round+i, 1024), "part-", "own-")
			all.Go(func() {
				_, err := controller.Apply(t.Context(), withManifest(manifest))
				mu.Lock()
				defer mu.Unlock()
				if err == nil {
					won = append(won, manifest)
				} else if code := reason.Of(err); code != reason.ConfigConflict && code != reason.RolloutInProgress {
					t.Error(err)
				}
			})
		}
		all.Wait()
		h := head(t, s)
		if len(won) != 1 || manifestIn(t, s, h.Target, true) != won[0] {
			t.Fatalf("%d changes were taken", len(won))
		}
		etcdtest.Check(t, s.step(t.Context(), h, false))
		storedBytes(t, s)
	}
}

func TestManifestsThatAreSentApartAreCheckedLikeAnyOther(t *testing.T) {
	s := openEmpty(t)
	rollOut(t, s, withManifest(secret))
	stored, err := s.InForce(t.Context())
	etcdtest.Check(t, err)
	stray := withManifest(secret)
	stray.Manifests["other"] = secret
	for want, c := range map[string]Change{
		"add-on shop: its line 4":  withManifest(secret + "---\n{kind: Pod}"),
		"holds no secret":          withManifest("(hidden 1a2b3c4d5e6f)"),
		"has no add-on \"other\"":  stray,
		"larger than 32 MiB":       withManifest(strings.Repeat("\n", config.MaxAddonsSize+1)),
		"labels must map keys":     withManifest(stored.Cluster.Addons[0].Manifest),
		"5001 objects, and may ha": withManifest(strings.Repeat(secret, config.MaxAddonObjects+1)),
	} {
		if _, err := s.Apply(t.Context(), c); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestTheKubernetesProcessGetsAllOfAManifestOrAnError(t *testing.T) {
	s, manifest, socket := openEmpty(t), bulk(1, 1024)+secret, filepath.Join(t.TempDir(), "s")
	rollOut(t, s, withManifest(manifest))
	server, err := kubelink.Serve(t.Context(), socket, manifestHandler{s})
	etcdtest.Check(t, err)
	defer server.Close()
	if got, err := kubelink.FetchManifest(t.Context(), socket, 2, "shop"); got != manifest {
		t.Errorf("got %d bytes: %v", len(got), err)
	}
	c, err := s.contents(t.Context(), 2)
	etcdtest.Check(t, err)
	pieces := c.manifests["shop"].Text
	for _, damaged := range []piece{pieces[len(pieces)-1], pieces[0]} {
		_, err = s.etcd.Put(t.Context(), damaged.name(), "damaged")
		etcdtest.Check(t, err)
		if got, err := kubelink.FetchManifest(t.Context(), socket, 2, "shop"); err == nil {
			t.Errorf("got %d bytes, and no error", len(got))
		}
	}
}

// seenByTheLastRelease reads the revision in force as that release does.
func seenByTheLastRelease(t *testing.T, s *Store) (f config.File) {
	t.Helper()
	key := fileKey(head(t, s).Base)
	reply, err := s.etcd.Get(t.Context(), key)
	etcdtest.Check(t, err)
	box, err := atomicfile.Format[pki.Box]{Name: "keelson-revision", Version: 1}.Decode(reply.Kvs[0].Value)
	etcdtest.Check(t, err)
	plain, err := s.keys.Unseal(key, box)
	etcdtest.Check(t, err)
	etcdtest.Check(t, json.Unmarshal(plain, &f))
	return f
}

func TestTheLastReleaseNeverFindsAnAddonEmpty(t *testing.T) {
	s := openEmpty(t)
	s.cache.SetPresence("b", &membership.Presence{Config: 1})
	rollOut(t, s, withManifest(secret))
	if got := seenByTheLastRelease(t, s).Cluster.Addons[0].Manifest; got != secret {
		t.Errorf("while it runs on a controller, it finds %s", got)
	}
	const hook = "---\n{apiVersion: v1, kind: Pod, metadata: {name: a, annotations: {keelson.io/hook: pre-upgrade}}}"
	for _, more := range []string{bulk(1, 2048), hook} {
		if _, err := s.Apply(t.Context(), withManifest(secret+more)); !strings.Contains(fmt.Sprint(err), "b runs a") {
			t.Errorf("what it cannot apply: %v", err)
		}
	}

	s.cache.SetPresence("b", nil)
	rollOut(t, s, withManifest(secret, "labels: {a: b}"))
	seen := seenByTheLastRelease(t, s)
	// Its applier gives up the whole round if it cannot label an object.
	var o unstructured.Unstructured
	etcdtest.Check(t, o.UnmarshalJSON([]byte(seen.Cluster.Addons[0].Manifest)))
	if unstructured.SetNestedField(o.Object, "shop", "metadata", "labels", "keelson.io/addon") == nil {
		t.Errorf("after a rollback it would apply %s", seen.Cluster.Addons[0].Manifest)
	}
	// When it seals the revision again, it writes only the fields that it knows.
	plain, err := json.Marshal(seen)
	etcdtest.Check(t, err)
	resealed, err := decodeRevision(plain)
	etcdtest.Check(t, err)
	m, err := s.manifestOf(t.Context(), resealed.Cluster.Addons[0])
	etcdtest.Check(t, err)
	if text, err := s.text(t.Context(), m); text != secret {
		t.Errorf("it has become %q: %v", text, err)
	}
}

func TestTheAddonsThatTheLastReleaseStoredOpenWholeAndMoveIntoPieces(t *testing.T) {
	const manifest = "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop, labels: {open: \"yes\"}}\n" + secret
	s := openStored(t, "testdata/released-addons.json")
	s.planSocket = filepath.Join(t.TempDir(), "nobody-listens")
	if got := manifestIn(t, s, 1, true); got != manifest {
		t.Fatalf("it is read as %s", got)
	}
	printed := printInForce(t, s)
	if strings.Contains(printed, password) || !strings.Contains(printed, "kind: Namespace") {
		t.Fatalf("it is printed as %s", printed)
	}
	out := rollOut(t, s, Change{Text: []byte(printed + "labels: {a: b}\n")})
	if manifestIn(t, s, out.Revision, true) != manifest || storedBytes(t, s) == 0 {
		t.Error("the next revision does not have it in pieces")
	}
	if back := rollOutAndPrint(t, s, Change{}); back != printed {
		t.Errorf("after the rollback it is\n%s", back)
	}
}
