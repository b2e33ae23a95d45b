// Package sideport serves the ports that a component can work without, such as that of its metrics. A pod on the node's
// network may hold such a port, and that must neither stop the component nor make the node unhealthy.
package sideport

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/keelson-os/keelson/base/retry"
)

const maxConnections = 64

// Keep calls serve again whenever it returns, until ctx ends. It logs a failure once, however long that lasts.
func Keep(ctx context.Context, port int, log *slog.Logger, serve func(address string) error) {
	backoff := retry.Backoff{First: 100 * time.Millisecond, Max: 10 * time.Second}
	logged := false
	for {
		began := time.Now()
		err := serve(fmt.Sprintf(":%d", port))
		if ctx.Err() != nil {
			return
		}
		if !logged || time.Since(began) > backoff.Max {
			log.Warn(fmt.Sprintf("cannot serve port %d, and will keep trying: %v", port, err))
			logged = true
		}
		if !backoff.Wait(ctx) {
			return
		}
	}
}

// Serve serves plain HTTP at a port of all addresses, whenever that is free, until ctx ends.
func Serve(ctx context.Context, port int, handler http.Handler, log *slog.Logger) {
	Keep(ctx, port, log, func(address string) error {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			return err
		}
		server := &http.Server{
			Handler:        handler,
			ReadTimeout:    20 * time.Second,
			WriteTimeout:   2 * time.Minute,
			IdleTimeout:    2 * time.Minute,
			MaxHeaderBytes: 32 << 10, // Prometheus sends its token, though nothing asks for it
		}
		defer context.AfterFunc(ctx, func() { server.Close() })()
		return server.Serve(netutil.LimitListener(listener, maxConnections))
	})
}

// Metrics returns a handler that has only the path /metrics. Scrapes that overlap share one gathering.
func Metrics(gatherer prometheus.Gatherer) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{CoalesceGather: true}))
	return mux
}
