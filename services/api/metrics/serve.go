package metrics

import (
	"cmp"
	"context"
	"crypto/subtle"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/node/identity"
)

const maxConnections = 32

// A Source writes the node's metrics.
type Source func(ctx context.Context, out io.Writer) error

// Service returns the service "metrics", which serves them over HTTPS with the node API's certificate. Without a
// token in the configuration it leaves the port closed.
func Service(
	self *graph.Value[*identity.Identity],
	settings *graph.Value[config.Metrics],
	source *graph.Value[Source],
) graph.Service {
	return graph.Service{
		Name:        "metrics",
		Description: "Serves the node's metrics to Prometheus",
		Reason:      reason.MetricsEndpointFailed,
		Needs:       graph.Keys(self, settings),
		Watches:     graph.Keys(source),
		Run: func(ctx context.Context) error {
			token := settings.Get(ctx).Token
			if token == "" {
				graph.Describe(ctx, "closed, since no token is configured")
				graph.Ready(ctx)
				return nil
			}
			currentSource := func() (Source, bool) { return source.Peek(ctx) }
			return serve(ctx, self.Get(ctx), handler{token: token, source: currentSource})
		},
	}
}

func serve(ctx context.Context, self *identity.Identity, h handler) error {
	certificate, err := pki.ParseCertificate(self.Credential)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf(":%d", layout.MetricsPort))
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:        h,
		ErrorLog:       log.New(io.Discard, "", 0), // any stranger could fill the log with failed handshakes
		ReadTimeout:    20 * time.Second,
		WriteTimeout:   2 * time.Minute,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 8 << 10,
	}
	stop := context.AfterFunc(ctx, func() { server.Close() })
	defer stop()
	graph.Ready(ctx)
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{certificate.TLS()}}
	err = server.Serve(tls.NewListener(netutil.LimitListener(listener, maxConnections), tlsConfig))
	return cmp.Or(ctx.Err(), err)
}

type handler struct {
	token config.Secret
	// source reports false while the node API restarts.
	source func() (Source, bool)
}

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+h.token)) != 1 {
		w.Header().Set("Connection", "close")
		http.Error(w, "this needs the configuration's metrics.token, as a bearer token", http.StatusUnauthorized)
		return
	}
	if r.URL.Path != "/metrics" {
		http.NotFound(w, r)
		return
	}
	write, ok := h.source()
	if !ok {
		http.Error(w, "the node API is restarting", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_ = write(r.Context(), w) // it fails only if the scraper has gone
}
