package proxy

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/apiserver/pkg/server/healthz"
	basemetrics "k8s.io/component-base/metrics"
	proxyconfig "k8s.io/kubernetes/pkg/proxy/apis/config"
	"k8s.io/kubernetes/pkg/proxy/healthcheck"
	"k8s.io/kubernetes/pkg/proxy/metrics"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/sideport"
)

// metricsHandler asks for no credentials, so it never reads the process's registry. That has other components'
// metrics, and to gather it would call etcd and containerd.
func metricsHandler() http.Handler {
	own := basemetrics.NewKubeRegistry()
	own.MustRegister( // These are what [metrics.RegisterMetrics] registers for nftables.
		metrics.SyncProxyRulesLatency,
		metrics.SyncFullProxyRulesLatency,
		metrics.SyncPartialProxyRulesLatency,
		metrics.SyncProxyRulesLastQueuedTimestamp,
		metrics.SyncProxyRulesLastTimestamp,
		metrics.SyncProxyRulesNoLocalEndpointsTotal,
		metrics.EndpointChangesPending,
		metrics.EndpointChangesTotal,
		metrics.ServiceChangesPending,
		metrics.ServiceChangesTotal,
		metrics.ProxyHealthzTotal,
		metrics.ProxyLivezTotal,
		metrics.NetworkProgrammingLatency,
		metrics.NFTablesSyncFailuresTotal,
		metrics.NFTablesCleanupFailuresTotal,
		metrics.ReconcileConntrackFlowsLatency,
		metrics.ReconcileConntrackFlowsDeletedEntriesTotal,
	)
	mux := sideport.Metrics(own)
	healthz.InstallHandler(mux)
	mux.HandleFunc("/proxyMode", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "%s", proxyconfig.ProxyModeNFTables)
	})
	return mux
}

// serveHealth serves load balancers' checks until the process ends: upstream's server cannot be stopped.
func serveHealth(ctx context.Context, health *healthcheck.ProxyHealthServer) {
	sideport.Keep(ctx, layout.ProxyHealthPort, graph.Log(ctx), func(string) error { return health.Run(ctx) })
}
