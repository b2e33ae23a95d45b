package kubelink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"
)

// Serve answers the other process on a socket that only root may use, until the server is closed.
// Questions that have long answers go this way, so that they do not hold up the link.
func Serve(ctx context.Context, socket string, handler http.Handler) (*http.Server, error) {
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // The other process tells the operator if nobody answers.
	return server, nil
}

// SocketClient returns a client for what [Serve] serves.
func SocketClient(socket string) *http.Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	return &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
}

// FetchManifest asks PID 1 for a manifest that [Declared] lists as stored. It returns all of it, or an error.
func FetchManifest(ctx context.Context, socket string, revision int64, addon string) (string, error) {
	query := url.Values{"revision": {strconv.FormatInt(revision, 10)}, "addon": {addon}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://rollout/manifest?"+query.Encode(), nil)
	if err != nil {
		return "", err
	}
	response, err := SocketClient(socket).Do(request)
	if err != nil {
		return "", fmt.Errorf("the service %s does not answer (%w)", Rollout, err)
	}
	defer response.Body.Close()
	var text strings.Builder
	text.Grow(int(max(response.ContentLength, 0)))
	if _, err := io.Copy(&text, response.Body); err != nil { // as it is for an answer that ends before its length
		return "", err
	}
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%.500s", strings.TrimSpace(text.String()))
	}
	return text.String(), nil
}
