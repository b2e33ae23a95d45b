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
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/node/identity"
)

const maxConnections = 32

// A Source writes the node's metrics.
type Source func(ctx context.Context, out io.Writer) error

// Service is the service "metrics". It has the node API's certificate.
func Service(
	self *graph.Value[*identity.Identity],
	settings *graph.Value[config.Metrics],
	source *graph.Value[Source],
) graph.Service {
	return graph.Service{
		Name:    "metrics",
		Needs:   graph.Keys(self, settings),
		Watches: graph.Keys(source),
		Run: func(ctx context.Context) error {
			token := settings.Get(ctx).Token
			if token == "" {
				graph.Describe(ctx, "closed, since no token is configured")
				graph.Ready(ctx)
				return nil
			}
			leaf, err := pki.ParseCertificate(self.Get(ctx).Credential)
			if err != nil {
				return err
			}
			listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf(":%d", layout.MetricsPort))
			if err != nil {
				return err
			}
			server := &http.Server{
				Handler:        handler(ctx, token, source),
				ErrorLog:       log.New(io.Discard, "", 0),
				ReadTimeout:    20 * time.Second,
				WriteTimeout:   2 * time.Minute,
				IdleTimeout:    2 * time.Minute,
				MaxHeaderBytes: 8 << 10,
			}
			defer context.AfterFunc(ctx, func() { server.Close() })()
			graph.Ready(ctx)
			err = server.Serve(
				tls.NewListener(
					netutil.LimitListener(listener, maxConnections),
					&tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{leaf.TLS()}},
				),
			)
			return cmp.Or(ctx.Err(), err)
		},
	}
}

func handler(service context.Context, token config.Secret, source *graph.Value[Source]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch write, up := source.Peek(service); {
		case subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) != 1:
			w.Header().Set("Connection", "close")
			http.Error(w, "this needs the configuration's metrics.token, as a bearer token", http.StatusUnauthorized)
		case r.URL.Path != "/metrics":
			http.NotFound(w, r)
		case !up:
			http.Error(w, "the node API is restarting", http.StatusServiceUnavailable)
		default:
			w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
			_ = write(r.Context(), w) // the scraper has gone
		}
	}
}
