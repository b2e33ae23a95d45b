package containerd

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// pull has CRI pull an image from a registry on loopback, and returns its name.
func (n *testNode) pull(image testImage) string {
	t := n.t
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag := must(name.NewTag(server.Listener.Addr().String() + "/pulled:1"))
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(image.docker(app).pack())), nil }
	check(t, remote.Write(tag, must(tarball.Image(open, nil)), remote.WithContext(t.Context())))
	_, err := n.cri.PullImage(t.Context(), &cri.PullImageRequest{Image: &cri.ImageSpec{Image: tag.String()}})
	check(t, err)
	return tag.String()
}

func (n *testNode) rot(blob []byte, into []byte) {
	check(n.t, os.Chmod(n.blobFile(blob), 0o644))
	check(n.t, os.WriteFile(n.blobFile(blob), into, 0o644))
}

func TestWhatTheFirstReleaseImportedIsKeptAndWhatWasPulledIsNot(t *testing.T) {
	n := newNode(t)
	full, short, pulled := newImage("full"), newImage("short"), newImage("pulled")
	for _, archive := range []files{full.docker(app), short.oci("someorg/short:1")} {
		// This is all that its import did, before it unpacked.
		must(n.client.Import(t.Context(), bytes.NewReader(archive.pack())))
	}
	pulledName := n.pull(pulled)
	n.awaitImage(app, full, false)

	n.restart()
	n.awaitImage(app, full, true)
	n.awaitImage("someorg/short:1", short, true)
	n.awaitImage(pulledName, pulled, false)
	n.wantLost()

	n.stop()
	check(t, os.RemoveAll(n.dir+"/root")) // as after damage to a database
	n.start()
	n.wantLost("docker.io/someorg/short:1", app)
}

func TestADiscardedImageIsNamedUntilItIsImportedAgainOrRemoved(t *testing.T) {
	n := newNode(t)
	const sibling, other = "example.test/sibling:1", "example.test/other:1"
	image, base := newImage("base", "app"), zipped(newImage("base").layers[0])
	n.load(image.oci(app))
	n.load(newImage("base", "sibling").oci(sibling))
	n.load(newImage("other").oci(other))
	n.awaitImage(app, image, true)
	n.repair()
	n.wantLost()

	n.rot(base, flipped(base))
	err := n.try(image.oci(app).pack())
	if errors.Is(err, ErrBadArchive) || !strings.Contains(fmt.Sprint(err), "own copy") {
		t.Errorf("a good archive over a damaged blob gave %v", err)
	}
	n.repair()
	n.awaitGone(app)
	n.wantLost(app, sibling)
	n.restart()
	n.wantLost(app, sibling)

	n.load(image.oci(app))
	n.awaitImage(app, image, true)
	n.wantLost() // the blob is the sibling's too
	if got := must(os.ReadFile(n.blobFile(base))); !bytes.Equal(got, base) {
		t.Error("the import kept the damaged file")
	}

	top := zipped(newImage("other").layers[0])
	n.rot(top, top[:10])
	n.repair()
	n.wantLost(other)
	if removal := must(n.Remove(t.Context(), []string{other}, true)); len(removal.Images) != 1 {
		t.Errorf("the plan is %+v", removal)
	}
	n.wantLost(other)
	must(n.Remove(t.Context(), []string{other}, false))
	n.restart()
	n.wantLost()
}

func TestADamagedLayerOfAnImportedImageIsUnpackedAgain(t *testing.T) {
	n := newNode(t)
	image := newImage("a")
	n.load(image.oci(app))
	const snapshots = "/root/io.containerd.snapshotter.v1.overlayfs/snapshots/"
	check(t, os.WriteFile(n.dir+snapshots+"1/fs/word", []byte("rotten"), 0o644))
	n.repair()
	n.awaitImage(app, image, true)
	n.wantLost()
	check(t, collect(t.Context(), n.client))
	var words []string
	for _, path := range must(filepath.Glob(n.dir + snapshots + "*/fs/word")) {
		words = append(words, strings.Fields(string(must(os.ReadFile(path))))[0])
	}
	if !slices.Equal(words, []string{"a", "pause"}) { // a repair makes sure of the second
		t.Errorf("the layers hold %q", words)
	}
}

func TestOnlyABlobsOwnFaultCostsItsImage(t *testing.T) {
	const unreadable = "/proc/self/mem" // its first byte gives EIO, as a bad sector does
	sound := filepath.Join(t.TempDir(), "blob")
	check(t, os.WriteFile(sound, []byte("content"), 0o600))
	for _, c := range []struct {
		err  error
		file string
		want bool
	}{
		{fmt.Errorf("the blob %w", errWrongDigest), sound, true},
		{errdefs.ErrNotFound, sound, true},
		{errors.New("read x: " + syscall.EIO.Error()), unreadable, true},
		{errors.New("read x: " + syscall.EIO.Error()), sound, false},
		{errors.New("open x: " + syscall.EMFILE.Error()), sound, false},
		{errors.New("read x: " + syscall.ENOMEM.Error()), sound, false},
		{errdefs.ErrUnavailable, sound, false},
		{errdefs.ErrUnavailable, sound + "-removed", false},
	} {
		if got := isDamage(c.err, c.file); got != c.want {
			t.Errorf("%v, of %s: got %t", c.err, c.file, got)
		}
	}
}

func TestADamagedRecordIsMadeAgainAndANewerOneIsLeftAlone(t *testing.T) {
	n := newNode(t)
	n.load(newImage("a").oci(app))
	whole := must(os.ReadFile(n.Record))
	check(t, os.WriteFile(n.Record, whole[:20], 0o600))
	n.restart()
	if again := must(os.ReadFile(n.Record)); !bytes.Equal(again, whole) {
		t.Errorf("the record was %s, and is %s", whole, again)
	}

	newer := bytes.Replace(whole, []byte(`"version":1`), []byte(`"version":2`), 1)
	check(t, os.WriteFile(n.Record, newer, 0o600))
	before := n.settled()
	if err := n.try(newImage("b").oci(app).pack()); !errors.Is(err, atomicfile.ErrNewer) || n.contents() != before {
		t.Errorf("an import gave %v, and left\n%s", err, n.contents())
	}
	if after := must(os.ReadFile(n.Record)); !bytes.Equal(after, newer) {
		t.Errorf("the record has become %s", after)
	}
}
