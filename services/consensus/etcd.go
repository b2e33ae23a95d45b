package consensus

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/keelson-os/keelson/services/idle"
	"github.com/keelson-os/keelson/services/process"
)

// Config is all that a member needs to know.
type Config struct {
	Name, DataDir string
	// Token makes the cluster's ID differ from other clusters'.
	Token string
	// The member listens on the two addresses, and peers know it as PeerName. Each has a port.
	ClientAddress, PeerAddress, PeerName string
	// HTTPSocket is where /health and /metrics are served, to the same clients.
	HTTPSocket string
	// Credential and Authorities are PEM files.
	Credential, Authorities string
	Slowdown                int
}

// health is what the process reports whenever it changes.
type health struct{ Trouble string }

// Main is the consensus process.
func Main() {
	process.Main(func(ctx context.Context, link *process.Link[health, Config], config Config) error {
		_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0) // refused in a user namespace
		go idle.Follow(ctx, idle.Heap, idle.Timers)
		return Run(ctx, config, func(trouble string) error { return link.Send(health{trouble}) })
	})
}

// Run runs a member until ctx ends. It calls report with "" when the member
// serves as part of a quorum, and otherwise with the reason.
func Run(ctx context.Context, config Config, report func(trouble string) error) error {
	etcd, err := embed.StartEtcd(config.embedded())
	if err != nil {
		return fmt.Errorf("start etcd: %w", err)
	}
	defer etcd.Close()
	server := etcd.Server
	for ready, last := server.ReadyNotify(), "starting"; ; {
		leaderChanged := server.LeaderChangedNotify()
		trouble := last
		if ready == nil {
			if trouble = ""; server.Leader() == 0 {
				trouble = fmt.Sprintf("no quorum among %d members", len(server.Cluster().Members()))
			}
		}
		if trouble != last {
			if err := report(trouble); err != nil {
				return err
			}
			last = trouble
		}
		select {
		case <-ready:
			ready = nil
		case <-leaderChanged:
		case <-server.StopNotify():
			return errors.New("etcd stopped by itself")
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
	e.ClientTLSInfo = transport.TLSInfo{CertFile: c.Credential, KeyFile: c.Credential, TrustedCAFile: c.Authorities, ClientCertAuth: true}
	e.PeerTLSInfo = e.ClientTLSInfo
	e.TlsMinVersion = "TLS1.3"
	e.EnableGRPCGateway = false
	// Each write is synced to the log before it is acknowledged. This only says how
	// often the database catches up with the log, which costs two syncs more.
	e.BackendBatchInterval = time.Second
	e.TickMs *= uint(c.Slowdown)
	e.ElectionMs *= uint(c.Slowdown)

	// The level comes first, where the node's log looks for it.
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{LevelKey: "level", MessageKey: "message", ConsoleSeparator: " ",
		EncodeLevel: zapcore.LowercaseLevelEncoder, EncodeDuration: zapcore.StringDurationEncoder, EncodeTime: zapcore.RFC3339TimeEncoder})
	e.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), zap.InfoLevel)))
	return e
}
