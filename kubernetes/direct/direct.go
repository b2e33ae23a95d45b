// Package direct carries requests to the apiserver in the same process, with no
// socket, TLS or HTTP/2 between.
//
// A request enters the apiserver's whole handler chain, as one from the network
// does. It is authenticated by its own token or certificate, and is authorised,
// queued, admitted and audited as that user.
package direct

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
)

// A Server is the way to the apiserver. Requests wait until it is open.
type Server struct {
	handler http.Handler
	open    chan struct{}
}

// NewServer returns a Server that is not open yet.
func NewServer() *Server { return &Server{open: make(chan struct{})} }

// Open lets requests through to handler. Call it once.
func (s *Server) Open(handler http.Handler) {
	s.handler = handler
	close(s.open)
}

// Replace is a client's transport wrapper, which takes the place of the network
// for requests that carry a token. It must be the innermost.
func (s *Server) Replace(http.RoundTripper) http.RoundTripper { return transport{server: s} }

type transport struct {
	server *Server
	// certificate, if set, returns what the client would present in a handshake.
	certificate func() (*x509.Certificate, error)
}

func (t transport) RoundTrip(outgoing *http.Request) (*http.Response, error) {
	caller := outgoing.Context()
	select {
	case <-t.server.open:
	case <-caller.Done():
		return nil, caller.Err()
	}
	// None of the caller's values may come along: it may itself be serving another user's request.
	ctx, hangUp := context.WithCancel(context.Background())
	request, err := t.incoming(ctx, outgoing)
	if err != nil {
		hangUp()
		return nil, err
	}
	body, sink := io.Pipe()
	w := &writer{header: http.Header{}, body: sink, gone: ctx, started: make(chan *http.Response, 1)}
	detach := context.AfterFunc(caller, func() {
		sink.CloseWithError(caller.Err())
		hangUp()
	})
	go func() {
		defer hangUp()
		defer detach()
		defer request.Body.Close()
		w.serve(t.server.handler, request)
	}()
	select {
	case response, ok := <-w.started:
		if !ok {
			return nil, w.failure
		}
		response.Request, response.Body = outgoing, responseBody{body, hangUp}
		return response, nil
	case <-caller.Done():
		return nil, caller.Err()
	}
}

// incoming turns a client's request into the one that a server would have read from the network.
func (t transport) incoming(ctx context.Context, outgoing *http.Request) (*http.Request, error) {
	r := outgoing.Clone(ctx)
	r.Host, r.URL.Scheme, r.URL.Host = r.URL.Host, "", ""
	r.RequestURI = r.URL.RequestURI()
	r.RemoteAddr = "127.0.0.1:0"
	r.TLS = &tls.ConnectionState{HandshakeComplete: true}
	if r.Body == nil {
		r.Body = http.NoBody
	}
	if t.certificate == nil {
		return r, nil
	}
	certificate, err := t.certificate()
	if err != nil {
		return nil, err
	}
	r.TLS.PeerCertificates = []*x509.Certificate{certificate}
	return r, nil
}

type responseBody struct {
	*io.PipeReader
	hangUp context.CancelFunc
}

func (b responseBody) Close() error {
	b.hangUp()
	return b.PipeReader.Close()
}

// A writer is the handler's end of one response.
type writer struct {
	header  http.Header
	body    *io.PipeWriter
	gone    context.Context
	started chan *http.Response // closed, after failure is set, if there will be no response
	failure error
	sent    bool
}

func (w *writer) serve(handler http.Handler, request *http.Request) {
	defer func() {
		// A panic is how a handler breaks a response off, as at a timeout.
		if cause := recover(); cause != nil {
			w.failure = fmt.Errorf("the apiserver broke the response off: %v: %w", cause, io.ErrUnexpectedEOF)
			close(w.started)
		}
		w.body.CloseWithError(w.failure)
	}()
	handler.ServeHTTP(w, request)
	w.Flush()
}

func (w *writer) Header() http.Header { return w.header }
func (w *writer) Flush()              { w.WriteHeader(http.StatusOK) }

func (w *writer) WriteHeader(code int) {
	if w.sent {
		return
	}
	w.sent = true
	w.started <- &http.Response{
		StatusCode:    code,
		Status:        fmt.Sprint(code, " ", http.StatusText(code)),
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        w.header.Clone(),
		ContentLength: -1,
	}
}

func (w *writer) Write(data []byte) (int, error) {
	w.Flush()
	if len(data) == 0 {
		return 0, nil
	}
	return w.body.Write(data)
}

// CloseNotify is obsolete, but the apiserver's filters pass Flush on only to a writer that has both.
func (w *writer) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(w.gone, func() { closed <- true })
	return closed
}
