package backupcheck

import (
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// A Bucket is a real S3 server, with a proxy in front that sees what the nodes ask of it.
type Bucket struct {
	rig.S3
	// File is a configuration file with which the CLI reaches the server itself.
	File string

	// address is the proxy's, for a node.
	address  string
	patience time.Duration
	proxy    *httputil.ReverseProxy
	trap     atomic.Pointer[trap]

	mu      sync.Mutex
	objects map[string]bool
	tally   Tally
}

// A Tally counts from the first request to the first manifest.
type Tally struct {
	Began, Finished time.Time
	// Uploaded leaves out the backups of the cluster's state.
	Uploaded int64
}

// A trap holds up the first request that it matches.
type trap struct {
	matches         func(*http.Request) bool
	sprung, release chan struct{}
}

// NewBucket serves one on a listener, which nodes reach at an address.
func NewBucket(t testing.TB, listener net.Listener, address string, patience time.Duration) *Bucket {
	t.Helper()
	b := &Bucket{S3: rig.NewS3(t), address: address, patience: patience, objects: map[string]bool{}}
	b.File = b.Config(t)
	b.proxy = httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: string(b.S3)})
	b.proxy.ErrorLog = log.New(io.Discard, "", 0) // Power cuts break requests off.
	b.proxy.ModifyResponse = b.note
	rig.Handle(t, listener, b)
	return b
}

func (b *Bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if set := b.trap.Load(); set != nil && set.matches(r) && b.trap.CompareAndSwap(set, nil) {
		close(set.sprung)
		<-set.release
	}
	b.proxy.ServeHTTP(w, r)
}

// note records what the server has stored or deleted.
func (b *Bucket) note(response *http.Response) error {
	r := response.Request
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.tally.Began.IsZero() {
		b.tally.Began = time.Now()
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil
	}
	switch name := path.Base(r.URL.Path); r.Method {
	case http.MethodPut:
		b.objects[name] = true
		if !b.tally.Finished.IsZero() || strings.HasSuffix(name, ".backup") {
			break
		}
		b.tally.Uploaded += r.ContentLength
		if strings.HasSuffix(name, ".volumes") {
			b.tally.Finished = time.Now()
		}
	case http.MethodDelete:
		delete(b.objects, name)
	}
	return nil
}

// Count starts a new tally, and returns a function that reads it.
func (b *Bucket) Count() func() Tally {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tally = Tally{}
	return func() Tally {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.tally
	}
}

// Finished returns the backups of which the bucket has both the state and the manifest, oldest first.
func (b *Bucket) Finished() (all []backupfile.Entry) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name := range maps.Keys(b.objects) {
		if e, ok := backupfile.Parse(name, 0); ok && b.objects[strings.TrimSuffix(name, ".backup")+".volumes"] {
			all = append(all, e)
		}
	}
	backupfile.Sort(all)
	return all
}

// AwaitNew returns the name of a finished backup that was begun after the call.
func (b *Bucket) AwaitNew(t testing.TB) (name string) {
	t.Helper()
	// A node's clock may be a little ahead of the host's.
	since := time.Now().Add(time.Second)
	graphtest.Eventually(t, b.patience, func() error {
		all := b.Finished()
		i := slices.IndexFunc(all, func(e backupfile.Entry) bool { return e.Time.After(since) })
		if i < 0 {
			return fmt.Errorf("the bucket has no backup from after %s, but only %v", since, all)
		}
		name = all[i].Name
		return nil
	})
	return name
}

// A Request is one that the bucket gets.
type Request struct {
	// Path is any part of its path.
	Method, Path string
	// After is how many such requests come before it.
	After int64
}

// During calls begin, waits for a request, and holds that up while do runs.
func (b *Bucket) During(t testing.TB, wanted Request, begin, do func()) {
	t.Helper()
	var seen atomic.Int64
	set := &trap{sprung: make(chan struct{}), release: make(chan struct{})}
	set.matches = func(r *http.Request) bool {
		return r.Method == wanted.Method && strings.Contains(r.URL.Path, wanted.Path) && seen.Add(1) > wanted.After
	}
	defer close(set.release)
	b.trap.Store(set)
	begin()
	select {
	case <-set.sprung:
		do()
	case <-time.After(b.patience):
		t.Fatalf("the bucket has had no request %+v", wanted)
	}
}

// ProxiedFile is like File, but leads through the proxy.
func (b *Bucket) ProxiedFile(t testing.TB) string {
	t.Helper()
	server := httptest.NewServer(b)
	t.Cleanup(server.Close)
	return rig.S3(server.Listener.Addr().String()).Config(t)
}
