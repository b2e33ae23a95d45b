package etcd

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/pkg/v3/featuregate"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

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
	// Peers has the URL of every member by name, when joining. Without it, a member with no data begins a new cluster.
	Peers map[string]string
	// HTTPSocket is where /health and /metrics are served, to the same clients.
	HTTPSocket string
	// Credential and Authorities are PEM files.
	Credential, CAs string
	Slowdown        int
	// Quota is in bytes. Zero is etcd's default.
	Quota int64
	// Order is a file which, if it exists, holds an [Order] to carry out first.
	Order string
}

// Health is what a member reports whenever it changes, and every heartbeat.
type Health struct {
	// Trouble is "" while it votes as part of a quorum.
	Trouble string
	// Damaged says that the trouble is a [Damage].
	Damaged bool
	// Leader is a member's name, or "" during an election.
	Leader string
	// Revision is the last that it has applied. A change of that alone waits for the heartbeat.
	Revision int64
}

// heartbeat is multiplied by the slowdown.
const heartbeat = 5 * time.Second

// Main is the main function of the process that runs etcd.
func Main() {
	process.Main(serve, childmetrics.Offer(prometheus.DefaultGatherer, "etcd_", "grpc_server_"))
}

func serve(ctx context.Context, link *process.Link[Health, Config], config Config) error {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0) // refused in a user namespace
	go gctune.Follow(ctx, gctune.Heap, gctune.Timers)
	return Run(ctx, config, link.Send)
}

// Run runs a member until ctx ends, and reports its health.
func Run(ctx context.Context, config Config, report func(Health) error) error {
	settings := config.embedded()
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
	server, election := etcd.Server, settings.ElectionMs
	w := watcher{server: server, patience: 3 * time.Duration(election) * time.Millisecond}
	// etcd tells of a new leader, but not of losing one or of being promoted.
	ticker := time.NewTicker(time.Duration(election/2) * time.Millisecond)
	defer ticker.Stop()
	var reported time.Time
	for ready, last := server.ReadyNotify(), (Health{}); ; {
		leaderChanged := server.LeaderChangedNotify()
		if now := w.health(
			ready == nil,
		); now != last ||
			time.Since(reported) > heartbeat*time.Duration(config.Slowdown) {
			last, reported, now.Revision = now, time.Now(), server.KV().Rev()
			if err := report(now); err != nil {
				return err
			}
		}
		select {
		case <-ready:
			ready = nil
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

type watcher struct {
	server *etcdserver.EtcdServer
	// An election is no loss of quorum until it has lasted for patience.
	patience time.Duration
	led      time.Time
	// aloneIn is the term in which it leads a cluster of one, or 0.
	aloneIn uint64
}

// overruled reports whether it was alone at the last look, and has since been given a new term. That can only come from members that joined
// after its disk was copied. Raft would take what it has written alone for their entries of the same term and index.
func (w *watcher) overruled() bool {
	term := w.server.Term()
	if w.aloneIn != 0 && term != w.aloneIn {
		return true
	}
	if w.aloneIn = 0; len(w.server.Cluster().Members()) == 1 && w.server.Leader() == w.server.MemberID() &&
		w.server.Term() == term {
		w.aloneIn = term
	}
	return false
}

// corrupt reports whether the leader, comparing hashes after a compaction, has found this member to differ from a majority.
func (w *watcher) corrupt() bool {
	return slices.ContainsFunc(w.server.Alarms(), func(a *etcdserverpb.AlarmMember) bool {
		return a.GetAlarm() == etcdserverpb.AlarmType_CORRUPT && a.GetMemberID() == uint64(w.server.MemberID())
	})
}

func (w *watcher) health(ready bool) (h Health) {
	cluster := w.server.Cluster()
	if leader := cluster.Member(w.server.Leader()); leader != nil {
		h.Leader, w.led = leader.Name, time.Now()
	}
	self := cluster.Member(w.server.MemberID())
	switch members := len(cluster.Members()); {
	case w.corrupt():
		h.Trouble, h.Damaged = "its data differs from the other members'", true
	case ready && w.overruled():
		h.Trouble, h.Damaged = string(Strayed), true
	case time.Since(w.led) > w.patience && members > 1:
		h.Trouble = fmt.Sprintf("no quorum among %d members", members)
	case !ready || self == nil:
		h.Trouble = "starting"
	case self.IsLearner:
		h.Trouble = "catching up, as a learner"
	}
	return h
}

func (c Config) embedded() *embed.Config {
	https := func(host string) []url.URL { return []url.URL{{Scheme: "https", Host: host}} }
	e := embed.NewConfig()
	e.Name, e.Dir, e.InitialClusterToken = c.Name, c.DataDir, c.Token
	e.ListenClientUrls, e.AdvertiseClientUrls = https(c.ClientAddress), https(c.ClientAddress)
	// With its HTTP endpoints elsewhere, etcd serves gRPC natively, not through net/http at twice the cost.
	e.ListenClientHttpUrls = []url.URL{{Scheme: "unixs", Path: c.HTTPSocket}}
	e.ListenPeerUrls, e.AdvertisePeerUrls = https(c.PeerAddress), https(c.PeerName)
	if e.InitialCluster = e.InitialClusterFromName(c.Name); c.Peers != nil {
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
	// after it is back. The steward needs none: it adds only learners, and counts the quorum before a removal.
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

	// The level comes first, where the node's log looks for it.
	encoder := zapcore.NewConsoleEncoder(
		zapcore.EncoderConfig{
			LevelKey:         "level",
			MessageKey:       "message",
			ConsoleSeparator: " ",
			EncodeLevel:      zapcore.LowercaseLevelEncoder,
			EncodeDuration:   zapcore.StringDurationEncoder,
			EncodeTime:       zapcore.RFC3339TimeEncoder,
		},
	)
	e.ZapLoggerBuilder = embed.NewZapLoggerBuilder(
		zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), zap.InfoLevel)),
	)
	return e
}
