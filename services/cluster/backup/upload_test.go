package backup

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/bucket"
)

const backupContent = "sealed"

// A store is an S3 service with one bucket.
type store struct {
	mu sync.Mutex
	// refusals has S3's error code for each method that fails. GET is for listings, and for the bucket's region.
	refusals map[string]string
	names    map[string]bool
	puts     int
}

func (s *store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, _ = io.Copy(io.Discard, r.Body)
	name := strings.TrimPrefix(r.URL.Path, "/store/")
	code := s.refusals[r.Method]
	switch {
	case r.URL.Query().Has("location") && code != "AccessDenied":
		fmt.Fprintln(w, "<LocationConstraint/>")
	case code != "":
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>refused</Message></Error>", code)
	case r.Method == http.MethodPut:
		s.names[name] = true
		s.puts++
	case r.Method == http.MethodDelete:
		delete(s.names, name)
		w.WriteHeader(http.StatusNoContent)
	default:
		text := ""
		for name := range s.names {
			text += fmt.Sprintf("<Contents><Key>%s</Key><Size>%d</Size></Contents>", name, len(backupContent))
		}
		fmt.Fprintf(w, "<ListBucketResult>%s</ListBucketResult>", text)
	}
}

func (s *store) open(t *testing.T) *bucket.Bucket {
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	return must(bucket.Open(config.S3{Endpoint: server.URL, Bucket: "store", AccessKey: "a", SecretKey: "s"}, nil))(t)
}

func TestABackupIsUploadedWhateverElseTheKeyMayNotDo(t *testing.T) {
	const denied = "AccessDenied"
	present, source := lineage{id: "abcd2345", name: "0fgh2345"}, Archiver{Dir: t.TempDir()}
	write := func(day int) backupfile.Entry {
		name := fmt.Sprintf("lab-%s-%s-%s.backup", present.id, present.name,
			time.Date(2026, 1, day, 0, 0, 0, 0, time.UTC).Format("20060102T150405Z"))
		etcdtest.Check(t, os.WriteFile(filepath.Join(source.Dir, name), []byte(backupContent), 0o600))
		e, ok := backupfile.Parse(name, int64(len(backupContent)))
		if !ok {
			t.Fatalf("%s is no backup's name", name)
		}
		return e
	}
	old, fresh := write(1), write(2)
	both := []string{old.Name, fresh.Name}
	for name, c := range map[string]struct {
		refusals map[string]string
		left     []string
		fails    bool
	}{
		"every right":      {nil, both, false},
		"only writing":     {map[string]string{"GET": denied, "DELETE": denied}, both, false},
		"a broken listing": {map[string]string{"GET": "NotImplemented"}, both, false},
		"no writing":       {map[string]string{"PUT": denied}, []string{old.Name}, true},
	} {
		t.Run(name, func(t *testing.T) {
			service := &store{refusals: c.refusals, names: map[string]bool{old.Name: true}}
			s, b := &Source{archiver: source}, service.open(t)
			for range 2 {
				if err := s.upload(t.Context(), b, fresh, present); (err != nil) != c.fails {
					t.Errorf("the error is %v", err)
				}
			}
			if left := slices.Sorted(maps.Keys(service.names)); !slices.Equal(left, c.left) || service.puts > 1 {
				t.Errorf("after %d uploads the bucket has %v, and should have %v", service.puts, left, c.left)
			}
			want := Uploads{Stored: fresh}
			if !slices.Contains(c.left, fresh.Name) {
				want = Uploads{Failing: true}
			}
			if got := s.Uploads(); got == nil || *got != want {
				t.Errorf("the metrics are told %+v, and should be told %+v", got, want)
			}
		})
	}
}

func TestTheSurplusHasNeitherALaterUploadNorAnotherLineagesBackup(t *testing.T) {
	name := func(epoch string, year int) string {
		return fmt.Sprintf("lab-abcd2345-%s-%d0101T000000Z.backup", epoch, year)
	}
	const epoch = "0fgh2345"
	old, last, later, wrongClock := name(epoch, 2020), name(epoch, 2021), name(epoch, 2022), name(epoch, 2999)
	service := &store{names: map[string]bool{}}
	for _, n := range []string{old, last, later, wrongClock, name("0ther234", 2019)} {
		service.names[n] = true
	}
	s, b := &Source{}, service.open(t)
	if surplus := must(s.Surplus(t.Context(), b, 1))(t); len(surplus) > 0 {
		t.Errorf("before any upload, the surplus is %v", surplus)
	}
	e, _ := backupfile.Parse(last, int64(len(backupContent)))
	uploaded := s.Changed()
	etcdtest.Check(t, s.upload(t.Context(), b, e, lineage{id: e.ID, name: epoch}))
	select {
	case <-uploaded:
	default:
		t.Error("the upload was not announced")
	}
	var got []string
	for _, e := range must(s.Surplus(t.Context(), b, 1))(t) {
		got = append(got, e.Name)
	}
	if want := []string{old, wrongClock}; !slices.Equal(got, want) {
		t.Errorf("the surplus is %v, and should be %v", got, want)
	}
}
