package etcd

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/pkg/v3/featuregate"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/keelson-os/keelson/base/gctune"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/base/process/childmetrics"
)

// Config is all that a member needs to know.
type Config struct {
	Name, DataDir string
	// Token makes the cluster's ID differ from other clusters'.
	Token string
	// The member listens on the two addresses, and peers know it as PeerName. Each has a port.
	ClientAddress, PeerAddress, PeerName string
	// Peers has the URL of every member by name, when joining. Without it, a member with no data bootstraps
	// a new cluster.
	Peers map[string]string
	// HTTPSocket is where /health and /metrics are served, to the same clients.
	HTTPSocket string
	// Credential and CAs are PEM files.
	Credential, CAs string
	Slowdown        int
	// Quota is in bytes. Zero is etcd's default.
	Quota int64
	// Order is a file which, if it exists, holds an [Order] to carry out first.
	Order string
}

// Main is the main function of the process that runs etcd.
func Main() {
	process.Main(serve, childmetrics.Offer(prometheus.DefaultGatherer, metricPrefixes()...))
}

func serve(ctx context.Context, link *process.Link[Health, Config], config Config) error {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0) // refused in a user namespace
	go gctune.Follow(ctx, gctune.Heap, gctune.Timers)
	go serveMetrics(ctx)
	return Run(ctx, config, link.Send)
}

// Run runs a member until ctx ends, and reports its health. report may be called from any goroutine.
func Run(ctx context.Context, config Config, report func(Health) error) error {
	settings := config.embedded()
	settings.ZapLoggerBuilder = embed.NewZapLoggerBuilder(newLogger(func(damage Damage) {
		_ = report(damagedHealth(damage)) // the process is about to end in any case
	}))
	if err := settings.ServerFeatureGate.(featuregate.MutableFeatureGate).Set("CompactHashCheck=true"); err != nil {
		return err
	}
	if err := config.obey(); err != nil {
		return err
	}
	etcd, err := embed.StartEtcd(settings)
	if err != nil {
		return fmt.Errorf("start etcd: %w", err)
	}
	defer etcd.Close()
	return reportHealth(ctx, etcd, heartbeat*time.Duration(config.Slowdown), report)
}

// reportHealth reports each change, and at least once in every interval, until the member stops or ctx ends.
func reportHealth(ctx context.Context, etcd *embed.Etcd, interval time.Duration, report func(Health) error) error {
	server := etcd.Server
	election := time.Duration(server.Cfg.ElectionTicks) * time.Duration(server.Cfg.TickMs) * time.Millisecond
	monitor := monitor{server: server, patience: 3 * election}
	// etcd announces a new leader, but not the loss of one, nor the member's own promotion.
	ticker := time.NewTicker(election / 2)
	defer ticker.Stop()
	var last Health
	var reported time.Time
	starting := server.ReadyNotify()
	for {
		leaderChanged := server.LeaderChangedNotify()
		health := monitor.health(starting == nil)
		if health != last || time.Since(reported) > interval {
			last, reported = health, time.Now()
			health.Revision = server.KV().Rev()
			if err := report(health); err != nil {
				return err
			}
		}
		select {
		case <-starting:
			starting = nil
		case <-leaderChanged:
		case <-ticker.C:
		case <-server.StopNotify():
			return errors.New("etcd stopped by itself, as it does when it is removed")
		case err := <-etcd.Err():
			return fmt.Errorf("serve etcd: %w", err)
		case <-ctx.Done():
			return nil
		}
	}
}

func (c Config) embedded() *embed.Config {
	https := func(host string) []url.URL { return []url.URL{{Scheme: "https", Host: host}} }
	e := embed.NewConfig()
	e.Name, e.Dir, e.InitialClusterToken = c.Name, c.DataDir, c.Token
	e.ListenClientUrls, e.AdvertiseClientUrls = https(c.ClientAddress), https(c.ClientAddress)
	// With its HTTP endpoints elsewhere, etcd serves gRPC natively, not through net/http at twice the cost.
	e.ListenClientHttpUrls = []url.URL{{Scheme: "unixs", Path: c.HTTPSocket}}
	e.ListenPeerUrls, e.AdvertisePeerUrls = https(c.PeerAddress), https(c.PeerName)
	e.InitialCluster = e.InitialClusterFromName(c.Name)
	if c.Peers != nil {
		var peers []string
		for name, url := range c.Peers {
			peers = append(peers, name+"="+url)
		}
		e.InitialCluster, e.ClusterState = strings.Join(peers, ","), embed.ClusterStateFlagExisting
	}
	e.ClientTLSInfo = transport.TLSInfo{
		CertFile:       c.Credential,
		KeyFile:        c.Credential,
		TrustedCAFile:  c.CAs,
		ClientCertAuth: true,
	}
	e.PeerTLSInfo = e.ClientTLSInfo
	e.TlsMinVersion = "TLS1.3"
	e.EnableGRPCGateway = false
	// This check takes a working peer for dead, with no end, if a message to its former address fails
	// after it is back. The member reconciler needs no such check: it adds only learners, and counts the quorum
	// before a removal.
	e.StrictReconfigCheck = false
	// Each write is synced to the log before it is acknowledged. This only says how
	// often the database catches up with the log, which costs two syncs more.
	e.BackendBatchInterval = time.Second
	e.QuotaBackendBytes = c.Quota
	// The apiserver compacts every five minutes. This is for when it does not run, or uses another etcd.
	e.AutoCompactionMode, e.AutoCompactionRetention = embed.CompactorModePeriodic, "1h"
	e.CompactHashCheckTime = 15 * time.Second // it does nothing unless there has been a compaction
	e.TickMs *= uint(c.Slowdown)
	e.ElectionMs *= uint(c.Slowdown)
	return e
}
