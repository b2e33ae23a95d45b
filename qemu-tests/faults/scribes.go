package faults

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const firstNodePort = 30100

//go:embed scribe.yaml
var scribeManifest string

// A Scribe is a pod of qemu-tests/testdata/scribe, which keeps records in a local volume.
type Scribe struct {
	// Name is that of the pod, its claim and its Service.
	Name   string
	client *http.Client
}

// ScribeImage returns an archive for [StartScribes].
func ScribeImage(t testing.TB) string {
	t.Helper()
	program := rig.Program(t, "github.com/keelson-os/keelson/qemu-tests/testdata/scribe")
	return rig.Archive(t, program, "imported.test/scribe:1")
}

// StartScribes puts one on each node, and does not wait for them. A call to one is given up after timeout.
func StartScribes(t testing.TB, c rig.Cluster, archive string, timeout time.Duration) (scribes []Scribe) {
	t.Helper()
	c.Run(t, "images", "import", archive)
	var manifests []string
	for i, m := range c.Local(t).Machines {
		port := firstNodePort + i
		blanks := strings.NewReplacer("$NODE", m.Name, "$PORT", strconv.Itoa(port))
		manifests = append(manifests, blanks.Replace(scribeManifest))
		dial := c.NodeDialer(t, m.Name, port)
		transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dial(ctx)
		}}
		t.Cleanup(transport.CloseIdleConnections)
		scribes = append(scribes, Scribe{"scribe-" + m.Name, &http.Client{Transport: transport, Timeout: timeout}})
	}
	c.Apply(t, strings.Join(manifests, "---\n"))
	return scribes
}

func (s Scribe) call(ctx context.Context, method, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+s.Name+path, nil)
	if err != nil {
		return "", err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "", err
	}
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s %s: %s: %s", method, request.URL, response.Status, body)
	}
	return string(body), nil
}

// Ask has the scribe call another by its Service's name. It returns the number that the other has given the text.
func (s Scribe) Ask(ctx context.Context, other Scribe, text string) (int, error) {
	answer, err := s.call(ctx, http.MethodPost, "/ask/"+other.Name+"/"+text)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(answer)
}

// Records returns what the scribe's volume holds.
func (s Scribe) Records(ctx context.Context) (string, error) {
	return s.call(ctx, http.MethodGet, "/records")
}

// Resolve has the scribe look its own Service up.
func (s Scribe) Resolve(ctx context.Context) error {
	_, err := s.call(ctx, http.MethodGet, "/resolve/"+s.Name)
	return err
}
