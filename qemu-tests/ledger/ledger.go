// Package ledger writes to an apiserver without pause, and remembers what was acknowledged.
package ledger

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/retry"
)

// Objects is the path of what a ledger writes.
const Objects = "/api/v1/namespaces/default/configmaps"

// A Client reaches an apiserver in one way.
type Client struct{ http.Client }

// NewClient returns a client that gives a request up after timeout, and its connection with it.
func NewClient(credential *tls.Config, timeout time.Duration, dial func(context.Context) (net.Conn, error)) *Client {
	credential = credential.Clone()
	credential.NextProtos = nil
	return &Client{
		http.Client{
			Timeout: timeout,
			Transport: &http.Transport{TLSClientConfig: credential, TLSHandshakeTimeout: 10 * timeout,
				DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }},
		},
	}
}

// Call returns the body of a response that reports success.
func (c *Client) Call(ctx context.Context, method, path, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+layout.APIServerAlias+path,
		strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	if request.Header.Set("Content-Type", "application/json"); method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/json-patch+json")
	}
	response, err := c.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s: %.200s", response.Status, text)
	}
	return text, err
}

// Create makes a ConfigMap.
func (c *Client) Create(ctx context.Context, name string) error {
	_, err := c.Call(ctx, http.MethodPost, Objects, Object(name))
	return err
}

// Object returns what Create sends.
func Object(name string) string { return fmt.Sprintf(`{"metadata":{"name":%q}}`, name) }

// A Ledger is one writer.
type Ledger struct {
	stop func()

	mu      sync.Mutex
	names   []string
	last    time.Time // when the last acknowledged write was sent
	acked   time.Time
	gap     time.Duration
	failure error
}

// Start calls create with one new name after another, with a pause between.
func Start(t testing.TB, pause time.Duration, create func(ctx context.Context, name string) error) *Ledger {
	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	l := &Ledger{stop: func() { cancel(); writing.Wait() }}
	t.Cleanup(l.stop)
	writing.Go(func() {
		for more := true; more; more = retry.Sleep(ctx, pause) {
			name, sent := "entry-"+strings.ToLower(rand.Text()), time.Now()
			l.note(name, sent, create(ctx, name))
		}
	})
	return l
}

func (l *Ledger) note(name string, sent time.Time, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure = err; err != nil {
		return
	}
	if l.names != nil {
		l.gap = max(l.gap, time.Since(l.acked))
	}
	l.names, l.last, l.acked = append(l.names, name), sent, time.Now()
}

// Await waits until a write that is sent after the call has been acknowledged.
func (l *Ledger) Await(t testing.TB, patience time.Duration) {
	t.Helper()
	now := time.Now()
	graphtest.Eventually(t, patience, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.last.Before(now) {
			return fmt.Errorf("no write succeeds: %w", l.failure)
		}
		return nil
	})
}

// Close stops writing, and returns the longest time between two acknowledgements.
func (l *Ledger) Close() time.Duration {
	l.stop()
	return l.gap
}

// Check fails the test if an acknowledged write is not in a list of ConfigMaps, in JSON.
func (l *Ledger) Check(t testing.TB, listed string) {
	t.Helper()
	var list struct {
		Items []struct{ Metadata struct{ Name string } }
	}
	if err := json.Unmarshal([]byte(listed), &list); err != nil {
		t.Fatal(err)
	}
	stored := map[string]bool{}
	for _, item := range list.Items {
		stored[item.Metadata.Name] = true
	}
	if lost := slices.DeleteFunc(
		slices.Clone(l.names),
		func(name string) bool { return stored[name] },
	); len(lost) > 0 ||
		len(l.names) == 0 {
		t.Errorf("of %d acknowledged writes, these are lost: %v", len(l.names), lost)
	}
}

// AddBallast stores an object of so many bytes, with the label "ballast".
func (c *Client) AddBallast(ctx context.Context, number, size int) error {
	_, err := c.Call(
		ctx,
		http.MethodPost,
		Objects,
		fmt.Sprintf(`{"metadata":{"name":"ballast-%d","labels":{"ballast":"yes"}},"data":{"load":%q}}`, number,
			strings.Repeat("x", size)),
	)
	return err
}
