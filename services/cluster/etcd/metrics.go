package etcd

import (
	"context"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process/childmetrics"
	"github.com/keelson-os/keelson/base/sideport"
)

func metricPrefixes() []string { return []string{"etcd_", "grpc_server_"} }

// serveMetrics stands in for etcd's listen-metrics-urls, with which etcd would not start if the port were taken.
func serveMetrics(ctx context.Context) {
	own := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		return childmetrics.Own(prometheus.DefaultGatherer, metricPrefixes()...), nil
	})
	sideport.Serve(ctx, layout.EtcdMetricsPort, sideport.Metrics(own), logs.NewWriter(os.Stderr).Logger(""))
}
