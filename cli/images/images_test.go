package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ulikunitz/xz"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/state"
)

// An imageNode takes the whole of each archive for the name of an image.
type imageNode struct {
	nodev1.UnimplementedNodeServer
	name string
	// old is for a node of the first release.
	old bool

	mu     sync.Mutex
	images []string
}

func (n *imageNode) held() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Join(n.images, " ")
}

func (n *imageNode) Status(context.Context, *nodev1.StatusRequest) (*nodev1.StatusResponse, error) {
	return &nodev1.StatusResponse{Name: n.name, Version: "v1"}, nil
}

func (n *imageNode) ImportImages(stream nodev1.Node_ImportImagesServer) error {
	var archive []byte
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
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
		if reply.Images = append(reply.Images, &nodev1.Image{Name: name}); !r.GetDryRun() {
			n.images = slices.Delete(n.images, i, i+1)
		}
	}
	return reply, nil
}

func imageTestStep(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serveImageNodes makes the nodes the cluster of a new home.
func serveImageNodes(t *testing.T, nodes ...*imageNode) {
	h := state.Home(t.TempDir())
	t.Setenv(state.Variable, string(h))
	_, err := h.EnsureUser()
	imageTestStep(t, err)
	var cluster state.Cluster
	for _, n := range nodes {
		leaf, err := pki.SelfSigned(pki.Request{Name: n.name, Hosts: []string{client.ServerName}})
		imageTestStep(t, err)
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		imageTestStep(t, err)
		secure := credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{leaf.TLS()}})
		server := grpc.NewServer(grpc.Creds(secure))
		nodev1.RegisterNodeServer(server, n)
		go func() { _ = server.Serve(listener) }() // until it is stopped
		t.Cleanup(server.Stop)
		cluster.CAs += string(pki.CertificatesPEM(leaf.Certificate))
		cluster.Nodes = append(cluster.Nodes, state.Node{Name: n.name, NodeAPI: listener.Addr().String()})
	}
	imageTestStep(t, h.Save(cluster))
}

// runImages runs "keelson images" with input in a pipe, and returns all that it printed, with its error.
func runImages(t *testing.T, input []byte, args ...string) string {
	t.Helper()
	stdin, feed, err := os.Pipe()
	imageTestStep(t, err)
	defer stdin.Close()
	_, err = feed.Write(input)
	imageTestStep(t, errors.Join(err, feed.Close()))
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	imageTestStep(t, err)
	defer output.Close()
	in, out, errs := os.Stdin, os.Stdout, os.Stderr
	defer func() { os.Stdin, os.Stdout, os.Stderr = in, out, errs }()
	os.Stdin, os.Stdout, os.Stderr = stdin, output, output

	root := new(cli).root()
	root.SetArgs(append([]string{"images"}, args...))
	failure := root.ExecuteContext(t.Context())
	printed, err := os.ReadFile(output.Name())
	imageTestStep(t, err)
	return fmt.Sprintf("%s error: %v", strings.Join(strings.Fields(string(printed)), " "), failure)
}

func TestEveryNodeGetsTheArchiveFromAFileOrAPipeInAnyCompression(t *testing.T) {
	const plain = "an archive, for all that the CLI knows"
	inBzip2, err := base64.StdEncoding.DecodeString(
		"QlpoOTFBWSZTWQr61YYAAAYVgEAECCQrbZ2AIAAiJo0yaD1GgUwmmgNMRthFEKzvODGD7SxBKXBRznU8bF5Pi7kinChIBX1qwwA=")
	imageTestStep(t, err)
	var inXZ bytes.Buffer
	w, err := xz.NewWriter(&inXZ)
	imageTestStep(t, err)
	_, err = io.WriteString(w, plain)
	imageTestStep(t, errors.Join(err, w.Close()))

	for kind, content := range map[string][]byte{"plain": []byte(plain), "xz": inXZ.Bytes(), "bzip2": inBzip2} {
		file := filepath.Join(t.TempDir(), "app.tar")
		imageTestStep(t, os.WriteFile(file, content, 0o644))
		for args, second := range map[string]string{file: plain, "-": plain, "- --node a": ""} {
			a, b := &imageNode{name: "a"}, &imageNode{name: "b"}
			serveImageNodes(t, a, b)
			printed := runImages(t, content, strings.Fields("import "+args)...)
			if !strings.HasSuffix(printed, "error: <nil>") || a.held() != plain || b.held() != second {
				t.Errorf("%s from %s: the nodes got %q and %q: %s", kind, args, a.held(), b.held(), printed)
			}
		}
		if kind == "plain" {
			continue
		}
		a := &imageNode{name: "a"}
		serveImageNodes(t, a)
		printed := runImages(t, content[:len(content)-8], "import", "-")
		if !strings.Contains(printed, "standard input ends too soon") || a.held() != "" {
			t.Errorf("truncated %s: the node got %q: %s", kind, a.held(), printed)
		}
	}
}

func TestImagesAreRemovedOnlyOnceTheyHaveBeenShownAndAgreedTo(t *testing.T) {
	for _, c := range []struct {
		args       string
		old        bool
		left, says string
	}{
		{"x y", false, "x y z, x z", "a x 0.0 MB false a y 0.0 MB false b x 0.0 MB false error: this removes"},
		{"x y --yes", false, "z, z", "error: <nil>"},
		{"x --yes --node b", false, "x y z, z", "error: <nil>"},
		{"x typo --yes", false, "x y z, x z", "there is no image typo, so nothing was removed"},
		{"x --yes", true, "y z, x z", "b: its release, v1, cannot remove images"},
		{"typo --yes", true, "x y z, x z", "nothing was removed"},
	} {
		a := &imageNode{name: "a", images: []string{"x", "y", "z"}}
		b := &imageNode{name: "b", images: []string{"x", "z"}, old: c.old}
		serveImageNodes(t, a, b)
		printed := runImages(t, nil, strings.Fields("remove "+c.args)...)
		if left := a.held() + ", " + b.held(); left != c.left || !strings.Contains(printed, c.says) {
			t.Errorf("remove %s left %q, and printed: %s", c.args, left, printed)
		}
	}
}
