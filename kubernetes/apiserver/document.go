package apiserver

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/util/responsewriter"
)

// A document is one of OpenAPI. Upstream's handler for it holds every schema, and the text beside them. Nearly all
// clients ask for JSON, so only that is kept, compressed. The handler is built again for a client that wants more.
type document struct {
	json     func() *packed
	upstream func() http.Handler
}

// packed is upstream's answer to a request for JSON.
type packed struct {
	header http.Header
	gzip   []byte
}

func newDocument(path string, build func() http.Handler) document {
	return document{
		json:     sync.OnceValue(func() *packed { return pack(build(), path) }),
		upstream: sync.OnceValue(build),
	}
}

// pack returns nil if the handler has no such document.
func pack(handler http.Handler, path string) *packed {
	answer := responsewriter.NewInMemoryResponseWriter()
	download(context.Background(), answer, handler, path, runtime.ContentTypeJSON)
	if answer.RespCode() != http.StatusOK {
		return nil
	}
	var buffer bytes.Buffer
	compressor := gzip.NewWriter(&buffer)
	_, _ = compressor.Write(answer.Data()) // Writing to memory cannot fail.
	compressor.Close()
	answer.Header().Del("Content-Length")
	return &packed{header: answer.Header(), gzip: bytes.Clone(buffer.Bytes())}
}

// download asks a handler for a document. If that fails, so will a client's request, which says why.
func download(ctx context.Context, w http.ResponseWriter, handler http.Handler, path, form string) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, path, http.NoBody)
	if err != nil {
		return
	}
	request.Header.Set("Accept", form)
	handler.ServeHTTP(w, request)
}

func (d document) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch first, _, _ := strings.Cut(r.Header.Get("Accept"), ","); first {
	case "", "*/*", runtime.ContentTypeJSON:
		if p := d.json(); p != nil {
			p.ServeHTTP(w, r)
			return
		}
	}
	d.upstream().ServeHTTP(w, r)
}

// ServeHTTP treats the parameter "hash" as upstream does: a URL with the right one may be cached for ever.
func (p *packed) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	hash, asked := strings.Trim(p.header.Get("Etag"), `"`), r.URL.Query().Get("hash")
	if asked != "" && asked != hash {
		right := url.URL{Path: r.URL.Path, RawQuery: "hash=" + hash}
		http.Redirect(w, r, right.String(), http.StatusMovedPermanently)
		return
	}
	text, err := p.unpack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	maps.Copy(w.Header(), p.header.Clone())
	if asked != "" {
		w.Header().Set("Vary", "Accept")
		w.Header().Set("Cache-Control", "public, immutable")
		w.Header().Set("Expires", time.Now().UTC().AddDate(1, 0, 0).Format(http.TimeFormat))
	}
	modified, _ := http.ParseTime(p.header.Get("Last-Modified")) // The zero time stands for none.
	http.ServeContent(w, r, "", modified, bytes.NewReader(text))
}

func (p *packed) unpack() ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(p.gzip))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}
