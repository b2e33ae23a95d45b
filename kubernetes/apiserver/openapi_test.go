package apiserver

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/kube-openapi/pkg/common"
)

const v3Protobuf = "application/com.github.proto-openapi.spec.v3@v1.0+protobuf"

func TestDocumentsAreBuiltOnceTheNodeIsReadyAndNotAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		built := map[string]int{}
		counted := func(path string) document {
			return newDocument(path, func() http.Handler {
				built[path]++
				return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
			})
		}
		l := &lateOpenAPI{v3: &common.OpenAPIV3Config{}, documents: map[string]document{"/a": counted("/a")}}
		ready := make(chan struct{})
		go l.buildAfter(t.Context(), ready, counted("/openapi/v2"))
		synctest.Wait()
		if len(built) > 0 {
			t.Errorf("during the boot: %v", built)
		}
		close(ready)
		synctest.Wait()
		before := maps.Clone(built)
		download(t.Context(), httptest.NewRecorder(), l.documents["/a"], "/a", "application/json")
		if len(before) != 2 || !maps.Equal(before, built) {
			t.Errorf("it built %v, and after a request %v", before, built)
		}
	})
}

func (r running) packedDocumentsAreServedAsUpstreamServesThem(t *testing.T) {
	const path = "/openapi/v3/apis/batch/v1"
	d := r.openAPI.documents[path]
	etag := d.json().header.Get("Etag")
	for _, c := range []struct{ hash, accept, cached string }{
		{},
		{hash: strings.Trim(etag, `"`), accept: "application/json"},
		{hash: "stale", accept: "application/json, */*"},
		{cached: etag},
		{accept: v3Protobuf},
		{accept: "text/html"},
	} {
		ask := func(handler http.Handler) *httptest.ResponseRecorder {
			w := httptest.NewRecorder()
			request := httptest.NewRequestWithContext(
				t.Context(), http.MethodGet, path+"?hash="+url.QueryEscape(c.hash), nil)
			request.Header.Set("Accept", c.accept)
			request.Header.Set("If-None-Match", c.cached)
			handler.ServeHTTP(w, request)
			return w
		}
		got, want := ask(d), ask(d.upstream())
		if got.Code != want.Code || got.Code != http.StatusMovedPermanently && got.Body.String() != want.Body.String() {
			t.Errorf("%+v: got %d, want %d, or another body", c, got.Code, want.Code)
		}
		names := []string{"Location"}
		if want.Code != http.StatusMovedPermanently {
			names = []string{"Etag", "Content-Type", "Cache-Control", "Vary"}
		}
		for _, name := range names {
			if got.Header().Get(name) != want.Header().Get(name) {
				t.Errorf("%+v: %s is %q, not %q", c, name, got.Header().Get(name), want.Header().Get(name))
			}
		}
	}
}
