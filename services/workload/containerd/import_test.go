package containerd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/image/container"
)

const app = "example.test/app:1"

func TestARefusedImportSaysWhyAndChangesNothing(t *testing.T) {
	n := newNode(t)
	good, next := newImage("base", "good"), newImage("base", "next")
	n.load(good.oci(app))
	n.awaitImage(app, good, true)

	goodTop, nextTop := zipped(good.layers[1]), zipped(next.layers[1])
	whole := next.docker(app).pack()
	two := files{}
	two.layout(called("example.test/a:1", two.addImage(next)), called(app, two.addImage(next.on("arm64"))))
	badChecksum := zipped(whole)
	badChecksum[len(badChecksum)-6] ^= 1
	otherAuthor := bytes.Replace(good.config(), []byte("somebody"), []byte("somebodx"), 1)
	crane := must(container.Spec{Programs: map[string][]byte{"a": nil}}.Archive(app))
	both := []string{"amd64", "arm64"}
	for _, c := range []struct {
		name    string
		archive []byte
		want    string
	}{
		{"a new layer is damaged", next.docker(app).with("b/layer.tar", flipped(next.layers[1])).pack(),
			"layer 2 of example.test/app:1 is damaged"},
		{"a new blob is damaged", next.oci(app).with(blobName(nextTop), flipped(nextTop)).pack(), "is damaged"},
		{"an unpacked layer is damaged", good.docker(app).with("a/layer.tar", flipped(good.layers[0])).pack(),
			"layer 1 of example.test/app:1 is damaged"},
		{"a known blob is damaged", good.oci(app).with(blobName(goodTop), flipped(goodTop)).pack(), "is damaged"},
		{"a known blob is missing", good.oci(app).with(blobName(goodTop), nil).pack(), "lacks the blob"},
		{"the configuration is damaged", good.docker(app).with(good.configName(), otherAuthor).pack(), "is damaged"},
		{"so is one that crane wrote", bytes.Replace(crane, []byte("amd64"), []byte("amd65"), 1), "is damaged"},
		{"truncated", whole[:len(whole)/2], "ends too soon"},
		{"truncated gzip", zipped(whole)[:300], "ends too soon"},
		{"gzip's checksum is wrong", badChecksum, "not a usable"},
		{"arm64 from Docker", next.on("arm64").docker(app).pack(), "is for linux/arm64, and this node is linux/amd64"},
		{"arm64 from OCI", next.on("arm64").oci(app).pack(), "is for linux/arm64, and this node is linux/amd64"},
		{"only arm64 was saved", next.multi(app, both, "arm64").pack(), "is for linux/arm64, and this node is"},
		{"the second image is refused", two.pack(), "is for linux/arm64"},
		{"a bare tag", next.oci("1.0").pack(), "no image in it has a name"},
		{"a name that no pod could ask for", next.oci("example.test/App:1").pack(), "is not an image's name"},
		{"the pause image", next.oci(layout.PauseImage).pack(), "is the node's own"},
		{"xz", []byte("\xfd7zXZ\x00\x00\x04\xe6\xd6\xb4\x46"), "compressed with xz"},
		{"bzip2", []byte("BZh91AY&SY and so on"), "compressed with bzip2"},
		{"zip", []byte("PK\x03\x04 and so on"), "zip file"},
		{"empty", nil, "it is empty"},
		{"text", []byte("kind: Pod\n"), "not a tar file"},
	} {
		before := n.settled()
		if err := n.try(c.archive); !errors.Is(err, ErrBadArchive) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.want)
		}
		if after := n.contents(); after != before {
			t.Errorf("%s: the node held\n%s\nand holds\n%s", c.name, before, after)
		}
	}
	n.awaitImage(app, good, true)
}

func TestAnImportThatIsGivenUpAtItsVeryEndChangesNothing(t *testing.T) {
	n := newNode(t)
	before := n.settled()
	archive := io.MultiReader(bytes.NewReader(newImage("a").oci(app).pack()), iotest.ErrReader(context.Canceled))
	if _, err := n.Import(t.Context(), archive); err == nil || n.contents() != before {
		t.Errorf("got %v, and the node holds\n%s", err, n.contents())
	}
}

// Docker's archives use the same file names for different content.
func TestABrokenOffImportDoesNotDisturbTheNext(t *testing.T) {
	n := newNode(t)
	for i := range 4 {
		lost, next := newImage(fmt.Sprint("lost", i)), newImage(fmt.Sprint("next", i))
		whole := lost.docker(app).pack()
		ctx, hangUp := context.WithCancel(t.Context())
		cut, sender := io.Pipe()
		refused := make(chan error)
		go func() {
			_, err := n.Import(ctx, cut)
			refused <- err
		}()
		must(sender.Write(whole[:len(whole)/2]))
		if i%2 == 1 {
			hangUp()
		}
		sender.Close()
		if err := <-refused; err == nil {
			t.Fatal("half an archive was imported")
		}
		hangUp()
		n.load(next.docker(app))
		n.awaitImage(app, next, true)
	}
}

func TestARestartFreesTheSpaceOfAnImportThatItBrokeOff(t *testing.T) {
	n := newNode(t)
	before := n.settled()
	whole := newImage("a", "b").docker(app).pack()
	archive, sender := io.Pipe()
	refused := make(chan error)
	go func() {
		_, err := n.Import(t.Context(), archive)
		refused <- err
	}()
	must(sender.Write(whole[:len(whole)*3/4]))
	graphtest.Eventually(t, patience, func() error {
		_, err := os.Stat(n.blobFile(newImage("a").layers[0]))
		return err
	})
	n.restart()
	if after := n.contents(); after != before {
		t.Errorf("the node holds\n%s", after)
	}
	sender.Close()
	if err := <-refused; err == nil {
		t.Error("half an archive was imported")
	}
}

func TestPodsFindAnImageByTheNameThatItsArchiveGivesIt(t *testing.T) {
	n := newNode(t)
	for written, asked := range map[string]string{
		"someorg/app:1":                  "someorg/app:1 docker.io/someorg/app:1 someorg/app@DIGEST",
		"plain:2":                        "plain:2 docker.io/library/plain:2",
		"someorg/untagged":               "someorg/untagged someorg/untagged:latest",
		"example.test:5000/untagged":     "example.test:5000/untagged",
		"someorg/exact@DIGEST":           "someorg/exact@DIGEST",
		"example.test/both:3@DIGEST":     "example.test/both:3 example.test/both@DIGEST example.test/both:3@DIGEST",
		"example.test/tagged:4":          "example.test/tagged@DIGEST example.test/tagged:4@DIGEST",
		"index.docker.io/someorg/old:v5": "someorg/old:v5",
	} {
		image := newImage(written)
		fill := strings.NewReplacer("DIGEST", image.digest())
		n.load(image.oci(fill.Replace(written)))
		for name := range strings.FieldsSeq(fill.Replace(asked)) {
			n.awaitImage(name, image, true)
		}
	}
}

func TestEveryKindOfGoodArchiveIsImportedAndKept(t *testing.T) {
	n := newNode(t)
	for kind, pack := range map[string]func(testImage) []byte{
		"docker": func(i testImage) []byte { return i.docker(app, "other:1").pack() },
		"gzip":   func(i testImage) []byte { return zipped(i.oci(app).pack()) },
		"zstd":   func(i testImage) []byte { return must(zstd.NewWriter(nil)).EncodeAll(i.oci(app).pack(), nil) },
		"one platform of an index": func(i testImage) []byte {
			return i.multi(app, []string{"386", "arm64", "amd64"}, "amd64").pack()
		},
		"one name for two platforms": func(i testImage) []byte {
			f := files{}
			return f.layout(called(app, f.addImage(i)), called(app, f.addImage(i.on("arm64")))).pack()
		},
	} {
		image := newImage("base", kind)
		if err := n.try(pack(image)); err != nil {
			t.Fatalf("%s: %v", kind, err)
		}
		check(t, collect(t.Context(), n.client))
		n.awaitImage(app, image, true)
		if unpacked, err := must(n.client.GetImage(t.Context(), app)).IsUnpacked(t.Context(), snapshotter); !unpacked {
			t.Errorf("%s is not unpacked: %v", kind, err)
		}
		n.restart()
		n.awaitImage(app, image, true)
		n.wantLost()
	}
}

func TestADockerArchiveHasOneDigestWhateverTheNodeHolds(t *testing.T) {
	n := newNode(t)
	image := newImage("a")
	digestOf := func() string {
		return must(n.Import(t.Context(), bytes.NewReader(image.docker(app).pack())))[0].Digest
	}
	alone := digestOf()
	must(n.Remove(t.Context(), []string{app}, false))
	n.load(image.oci("example.test/compressed:1"))
	if beside := digestOf(); beside != alone {
		t.Errorf("it was %s, and is %s", alone, beside)
	}
}

func TestAnImageWhoseNameIsImportedAgainCanBeCollected(t *testing.T) {
	n := newNode(t)
	first, second := newImage("first"), newImage("second")
	n.load(first.oci(app))
	n.awaitImage(first.id(), first, true)
	n.load(second.oci(app))
	n.restart()
	n.awaitImage(app, second, true)
	n.awaitImage(first.id(), first, false)
}

func TestThePauseImageIsLoadedOnceAndIsNoImportedOne(t *testing.T) {
	n := newNode(t)
	asBuilt := container.Spec{Programs: map[string][]byte{"pause": []byte("program")}}
	check(t, os.WriteFile(n.PauseArchive, must(asBuilt.Archive(layout.PauseImage)), 0o644))
	check(t, n.ensurePause(t.Context()))
	graphtest.Eventually(t, patience, func() error {
		if got := n.lookUp(layout.PauseImage); !got.GetPinned() {
			return fmt.Errorf("the kubelet finds {%v}", got)
		}
		return nil
	})
	loaded := must(n.client.ImageService().Get(t.Context(), layout.PauseImage)).UpdatedAt
	n.restart()
	check(t, n.ensurePause(t.Context()))
	if again := must(n.client.ImageService().Get(t.Context(), layout.PauseImage)).UpdatedAt; !again.Equal(loaded) {
		t.Error("it was loaded again")
	}
	if listed := must(n.List(t.Context())); len(listed) != 1 || !listed[0].Pinned {
		t.Errorf("the node holds %v", listed)
	}
	if _, err := n.Remove(t.Context(), []string{layout.PauseImage}, false); !errors.Is(err, ErrNeeded) {
		t.Errorf("removing it gave %v", err)
	}
	if written, _ := filepath.Glob(n.Record + "*"); len(written) > 0 {
		t.Errorf("a node with no imported image wrote %v", written)
	}
}
