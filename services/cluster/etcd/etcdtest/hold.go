package etcdtest

import (
	"crypto/tls"
	"net/http"
	"sync"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"
)

// HoldMessage takes the place of a stopped member until another has posted it a message, and then
// frees its port. The message goes unanswered until fail is called, like one sent to a former address.
func (m *Member) HoldMessage() (fail func()) {
	c := m.cluster
	c.t.Helper()
	secure := &tls.Config{Certificates: []tls.Certificate{c.certificate.TLS()}}
	listener, err := tls.Listen("tcp", m.config.PeerAddress, secure)
	if err != nil {
		c.t.Fatal(err)
	}
	defer listener.Close()
	held := make(chan struct{})
	hold := sync.OnceFunc(func() { close(held) })
	server := &http.Server{
		ReadHeaderTimeout: time.Minute,
		Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == rafthttp.RaftPrefix {
				hold()
				<-r.Context().Done()
			}
			panic(http.ErrAbortHandler)
		}),
	}
	go func() { _ = server.Serve(listener) }() // it ends with the listener
	fail = func() { server.Close() }
	c.t.Cleanup(fail)
	select {
	case <-held:
	case <-time.After(time.Minute):
		c.t.Fatalf("nothing was sent to %s", m.config.Name)
	}
	return fail
}
