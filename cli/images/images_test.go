package images

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ulikunitz/xz"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/nodetest"
)

// An imageNode takes the whole of each archive for the name of an image.
type imageNode struct {
	*nodetest.Node
	// old is for a node of the first release.
	old bool

	mu     sync.Mutex
	images []string
}

func (n *imageNode) list() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Join(n.images, " ")
}

func newImageNode(name string, images ...string) *imageNode {
	n := &imageNode{Node: nodetest.Controller(name), images: images}
	n.Edit(func(s *nodev1.StatusResponse) { s.Version = "v1" })
	return n
}

func (n *imageNode) ImportImages(stream nodev1.Node_ImportImagesServer) error {
	var archive []byte
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		archive = append(archive, message.GetChunk()...)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.images = append(n.images, string(archive))
	return stream.SendAndClose(&nodev1.ImportImagesResponse{})
}

func (n *imageNode) RemoveImages(
	ctx context.Context, r *nodev1.RemoveImagesRequest,
) (*nodev1.RemoveImagesResponse, error) {
	if n.old {
		return n.UnimplementedNodeServer.RemoveImages(ctx, r)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	reply := &nodev1.RemoveImagesResponse{}
	for _, name := range r.GetNames() {
		i := slices.Index(n.images, name)
		if i < 0 {
			reply.Unknown = append(reply.Unknown, name)
			continue
		}
		reply.Images = append(reply.Images, &nodev1.Image{Name: name})
		if !r.GetDryRun() {
			n.images = slices.Delete(n.images, i, i+1)
		}
	}
	return reply, nil
}

// pipeIn makes standard input a pipe that holds the content.
func pipeIn(t *testing.T, content []byte) {
	t.Helper()
	stdin, feed, err := os.Pipe()
	nodetest.Must(t, err)
	_, err = feed.Write(content)
	nodetest.Must(t, errors.Join(err, feed.Close()))
	before := os.Stdin
	os.Stdin = stdin
	t.Cleanup(func() {
		os.Stdin = before
		stdin.Close()
	})
}

func TestEveryNodeGetsTheArchiveFromAFileOrAPipeInAnyCompression(t *testing.T) {
	const plain = "an archive, for all that the CLI knows"
	inBzip2, err := base64.StdEncoding.DecodeString(
		"QlpoOTFBWSZTWQr61YYAAAYVgEAECCQrbZ2AIAAiJo0yaD1GgUwmmgNMRthFEKzvODGD7SxBKXBRznU8bF5Pi7kinChIBX1qwwA=")
	nodetest.Must(t, err)
	var inXZ bytes.Buffer
	w, err := xz.NewWriter(&inXZ)
	nodetest.Must(t, err)
	_, err = io.WriteString(w, plain)
	nodetest.Must(t, errors.Join(err, w.Close()))

	for kind, content := range map[string][]byte{"plain": []byte(plain), "xz": inXZ.Bytes(), "bzip2": inBzip2} {
		file := filepath.Join(t.TempDir(), "app.tar")
		nodetest.Must(t, os.WriteFile(file, content, 0o644))
		for _, c := range []struct{ path, node, onB string }{{file, "", plain}, {"-", "", plain}, {"-", "a", ""}} {
			fake, a, b := nodetest.NewCluster(t), newImageNode("a"), newImageNode("b")
			fake.Add(a, b)
			cluster := fake.Conn()
			cluster.Node = c.node
			pipeIn(t, content)
			if _, err := Import(t.Context(), cluster, c.path); err != nil || a.list() != plain || b.list() != c.onB {
				t.Errorf("%s from %s: the nodes got %q and %q: %v", kind, c.path, a.list(), b.list(), err)
			}
		}
		if kind == "plain" {
			continue
		}
		fake, a := nodetest.NewCluster(t), newImageNode("a")
		fake.Add(a)
		pipeIn(t, content[:len(content)-8])
		_, err := Import(t.Context(), fake.Conn(), "-")
		nodetest.WantError(t, err, "standard input ends too soon")
		if a.list() != "" {
			t.Errorf("truncated %s: the node got %q", kind, a.list())
		}
	}
}

func TestImagesAreRemovedOnlyOnceTheyHaveBeenShownAndAgreedTo(t *testing.T) {
	const shown = "a x 0.0 MB false a y 0.0 MB false b x 0.0 MB false"
	for _, c := range []struct {
		names, node string
		yes, old    bool
		left, says  string
	}{
		{names: "x y", left: "x y z, x z", says: shown + " error: this removes"},
		{names: "x y", yes: true, left: "z, z", says: "error: <nil>"},
		{names: "x", node: "b", yes: true, left: "x y z, z", says: "error: <nil>"},
		{names: "x typo", yes: true, left: "x y z, x z", says: "there is no image typo, so nothing was removed"},
		{names: "x", yes: true, old: true, left: "y z, x z", says: "b: its release, v1, cannot remove images"},
		{names: "typo", yes: true, old: true, left: "x y z, x z", says: "nothing was removed"},
	} {
		fake, a, b := nodetest.NewCluster(t), newImageNode("a", "x", "y", "z"), newImageNode("b", "x", "z")
		b.old = c.old
		fake.Add(a, b)
		cluster := fake.Conn()
		cluster.Node, cluster.UI.Yes = c.node, c.yes
		_, err := Remove(t.Context(), cluster, strings.Fields(c.names))
		printed := fmt.Sprintf("%s error: %v", strings.Join(strings.Fields(fake.Said()), " "), err)
		if left := a.list() + ", " + b.list(); left != c.left || !strings.Contains(printed, c.says) {
			t.Errorf("removing %s left %q, and printed: %s", c.names, left, printed)
		}
	}
}
