package support

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
)

// A talkativeNode has one service, with a name that would escape from the archive, and logs a fixed message.
type talkativeNode struct {
	*nodetest.Node
	message string
}

func (talkativeNode) ListServices(context.Context, *nodev1.ListServicesRequest) (*nodev1.ListServicesResponse, error) {
	return &nodev1.ListServicesResponse{Services: []*nodev1.Service{{Name: "../x"}}}, nil
}

func (n talkativeNode) Logs(_ *nodev1.LogsRequest, stream nodev1.Node_LogsServer) error {
	return stream.Send(&nodev1.LogsResponse{Entries: []*nodev1.LogEntry{{Message: n.message}}})
}

func unpack(t *testing.T, packed io.Reader) map[string]string {
	t.Helper()
	plain, err := gzip.NewReader(packed)
	nodetest.Must(t, err)
	files, in := map[string]string{}, tar.NewReader(plain)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		nodetest.Must(t, err)
		content, err := io.ReadAll(in)
		nodetest.Must(t, err)
		files[strings.TrimPrefix(header.Name, "keelson-support/")] = string(content)
	}
}

func TestAnArchiveHasWhatCouldBeCollectedAndListsTheRest(t *testing.T) {
	fake := nodetest.NewCluster(t)
	a, b := talkativeNode{nodetest.Controller("a"), "joined with keelson1.abc.def"}, nodetest.Worker("b")
	fake.Add(a, b)
	b.Stop()
	var out bytes.Buffer
	nodetest.Must(t, Write(t.Context(), fake.Conn(), []state.Node{a.Address(), b.Address()}, "v1", &out))
	files := unpack(t, &out)
	for name, want := range map[string]string{
		"version":         "by keelson v1",
		"status.json":     `"unreachable"`,
		"nodes.json":      `"name": "b"`,
		"a/logs/___x.log": "joined with (hidden)\n",
		"missing.txt":     "\nb: ",
	} {
		if !strings.Contains(files[name], want) {
			t.Errorf("%s lacks %q:\n%s", name, want, files[name])
		}
	}
}

func TestEveryFormOfSecretIsHidden(t *testing.T) {
	for _, text := range []string{
		"-----BEGIN EC PRIVATE KEY-----\nSECRET\n-----END EC PRIVATE KEY-----",
		"-----BEGIN PRIVATE KEY-----\nSECRET, cut short",
		"keelson1.id.SECRET",
		"eyJhbGci.SECRET.signature",
		"Authorization: Bearer SECRET0123456789",
		"https://user:SECRET@registry.example:5000/v2",
	} {
		var out bytes.Buffer
		a := newArchive(&out)
		a.addFile("log", []byte("before "+text))
		nodetest.Must(t, a.Close())
		if got := unpack(t, &out)["log"]; strings.Contains(got, "SECRET") || !strings.HasPrefix(got, "before ") {
			t.Errorf("%q became %q", text, got)
		}
	}
}
