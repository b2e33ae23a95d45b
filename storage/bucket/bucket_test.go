package bucket

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func serve(t *testing.T, prefix string, handler http.HandlerFunc) *Bucket {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	b, err := Open(config.S3{
		Endpoint:  server.URL,
		Region:    "test",
		Bucket:    "store",
		Folder:    prefix,
		AccessKey: "access",
		SecretKey: "secret",
	}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestAListingHasOnlyTheBackupsUnderThePrefixOldestFirst(t *testing.T) {
	const older, newer = "z-abcd2345-20260101T000000Z.backup", "a-abcd2345-20260202T000000Z.backup"
	for configured, prefix := range map[string]string{"": "", "/": "", "lab": "lab/", "/lab/east/": "lab/east/"} {
		b := serve(t, configured, func(w http.ResponseWriter, r *http.Request) {
			if got := r.URL.Query().Get("prefix"); got != prefix {
				t.Errorf("for %q it lists %q", configured, got)
			}
			text := "<ListBucketResult>"
			for _, name := range []string{newer, "notes.txt", "deeper/" + older, older} {
				text += "<Contents><Key>" + prefix + name + "</Key><Size>7</Size></Contents>"
			}
			fmt.Fprintln(w, text+"</ListBucketResult>")
		})
		all, err := b.List(t.Context())
		if err != nil || len(all) != 2 || all[0].Name != older || all[1].Name != newer || all[0].Size != 7 {
			t.Errorf("for %q it gives %v: %v", configured, all, err)
		}
	}
}

func TestARefusalIsAnErrorThatNamesTheBucket(t *testing.T) {
	b := serve(t, "", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	_, listErr := b.List(t.Context())
	getErr := b.Get(t.Context(), "x", io.Discard)
	removeErr := b.Remove(t.Context(), "x")
	for _, err := range []error{listErr, getErr, removeErr} {
		if err == nil || !strings.Contains(err.Error(), "the bucket store at 127.0.0.1") {
			t.Errorf("got %v", err)
		}
	}
}
