// Package buckettest has an S3 service in memory, for tests. It knows the calls that package bucket makes for objects
// of up to 8 MiB, and checks no signatures.
package buckettest

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/storage/bucket"
)

// pageSize is small, so that most listings have several pages.
const pageSize = 5

// A Service has one bucket.
type Service struct {
	// Settings lead to it, and Bucket is opened with them.
	Settings config.S3
	Bucket   *bucket.Bucket

	mu      sync.Mutex
	objects map[string]object
	// now moves on by a second with each object that is written.
	now    time.Time
	refuse func(method, name string) bool
}

type object struct {
	data    []byte
	written time.Time
}

// New starts a service on loopback.
func New(t testing.TB) *Service {
	t.Helper()
	s := &Service{objects: map[string]object{}, now: time.Now().UTC().Truncate(time.Second)}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.Settings = config.S3{
		Endpoint:  server.URL,
		Region:    "test",
		Bucket:    "store",
		Folder:    "lab",
		AccessKey: "access",
		SecretKey: "secret",
	}
	var err error
	s.Bucket, err = bucket.Open(s.Settings, nil)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// Refuse has the service deny the calls for which refuse is true. A listing is a GET with no name.
func (s *Service) Refuse(refuse func(method, name string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refuse = refuse
}

// SetClock sets the time that the next object gets.
func (s *Service) SetClock(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.now = now.UTC()
}

// Names returns those of all objects, sorted and without the folder.
func (s *Service) Names() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.objects))
}

// Get returns a copy of an object, or nil.
func (s *Service) Get(name string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return bytes.Clone(s.objects[name].data)
}

// Set writes an object. For nil it deletes it.
func (s *Service) Set(name string, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set(name, data)
}

func (s *Service) set(name string, data []byte) {
	if data == nil {
		delete(s.objects, name)
		return
	}
	s.objects[name] = object{data: data, written: s.now}
	s.now = s.now.Add(time.Second)
}

func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	name := strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, "/store/"), "lab/")
	found, exists := s.objects[name]
	sum := sha256.Sum256(body)
	switch {
	case s.refuse != nil && s.refuse(r.Method, name):
		fail(w, http.StatusForbidden, "AccessDenied")
	case r.Method == http.MethodPut && r.Header.Get("X-Amz-Content-Sha256") != hex.EncodeToString(sum[:]):
		fail(w, http.StatusBadRequest, "XAmzContentSHA256Mismatch")
	case r.Method == http.MethodPut:
		s.set(name, body)
	case r.Method == http.MethodDelete:
		s.set(name, nil)
		w.WriteHeader(http.StatusNoContent)
	case name == "":
		s.list(w, r.URL.Query())
	case !exists:
		fail(w, http.StatusNotFound, "NoSuchKey")
	default:
		http.ServeContent(w, r, "", found.written, bytes.NewReader(found.data))
	}
}

func fail(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%[1]s</Message></Error>", code)
}

func (s *Service) list(w io.Writer, query url.Values) {
	fmt.Fprintln(w, "<ListBucketResult>")
	defer fmt.Fprintln(w, "</ListBucketResult>")
	var page []string
	for _, name := range slices.Sorted(maps.Keys(s.objects)) {
		rest, below := strings.CutPrefix("lab/"+name, query.Get("prefix"))
		deeper := query.Get("delimiter") != "" && strings.Contains(rest, "/")
		if !below || deeper || name <= query.Get("continuation-token") {
			continue
		}
		if len(page) == pageSize {
			fmt.Fprintf(w, "<IsTruncated>true</IsTruncated><NextContinuationToken>%s</NextContinuationToken>",
				page[pageSize-1])
			return
		}
		page = append(page, name)
		fmt.Fprintf(w, "<Contents><Key>lab/%s</Key><Size>%d</Size><LastModified>%s</LastModified></Contents>",
			name, len(s.objects[name].data), s.objects[name].written.Format(time.RFC3339))
	}
}
