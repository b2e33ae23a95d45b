// Package nodeapi serves the node API.
//
// It needs no other service and only watches them, so it answers whatever else
// is broken, and it is the last to stop.
package nodeapi

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"
	"google.golang.org/grpc"
	grpccredentials "google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/api/metrics"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/carotation"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/bootkeys"
	"github.com/keelson-os/keelson/services/node/clock"
	"github.com/keelson-os/keelson/services/node/diskkeys"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/services/node/power"
	"github.com/keelson-os/keelson/services/node/update"
	"github.com/keelson-os/keelson/services/workload/containerd"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

// Limits on callers. A message is at most 4 MiB, gRPC's default.
const (
	maxConnections   = 256
	maxStreams       = 64
	handshakeTimeout = 20 * time.Second
)

// Services is the node's whole graph.
type Services interface {
	Statuses() ([]graph.Status, <-chan struct{})
	Restart(name string) error
	Addons() []kubelink.Addon
}

// API is the service "node-api".
type API struct {
	// InNamespaces says that the node shares a host's kernel. It then has no Custody and no Slots.
	InNamespaces bool

	Release      release.Release
	BootID       string
	Services     Services
	Logs         *logs.Store
	Power        power.Switch
	Adoption     *identity.Adoption
	Confirmation *configrollout.Confirmation
	Reaper       *process.Reaper
	// EtcdRevision is 0 until etcd has run.
	EtcdRevision *atomic.Int64
	// Announce shows a line on the console.
	Announce func(string)
	// These three are nil on a machine with no disk of its own.
	DiskKeys *diskkeys.Keys
	Slots    *update.Slots
	BootKeys *bootkeys.Machine

	Seed     *graph.Value[identity.Search]
	Identity *graph.Value[*identity.Identity]
	Current  *graph.Value[*identity.Identity]
	Rotator  *graph.Value[carotation.Rotator]
	Network  *graph.Value[uplink.Leases]
	Uplink   *graph.Value[uplink.State]
	Clock    *graph.Value[clock.State]
	BootInfo *graph.Value[bootinfo.Info]
	Etcd     *graph.Value[etcd.Member]
	Archive  *graph.Value[logs.Archive]
	Peers    *graph.Value[*peerapi.Node]
	Store    *graph.Value[*membership.Store]
	PKI      *graph.Value[pki.PKI]
	Settings *graph.Value[*nodeconfig.Holder]
	Config   *graph.Value[*configrollout.Store]
	Backups  *graph.Value[*backup.Source]
	Metrics  *graph.Value[metrics.Source]
	// Containerd is nil on a machine that runs no pods.
	Containerd *graph.Value[containerd.Socket]
}

// server is one run of the service.
type server struct {
	nodev1.UnimplementedNodeServer
	api API
	// service is the run's context, through which values are read.
	service   context.Context
	temporary pki.Certificate
	// member outlives the identity service, so a shutdown does not change who we are.
	member     atomic.Pointer[member]
	book       atomic.Pointer[membership.Cache]
	refounding sync.Mutex
}

// Service returns the service.
func (a API) Service() graph.Service {
	s := graph.Service{
		Name:     "node-api",
		Last:     true,
		Run:      a.run,
		Provides: graph.Keys(a.Metrics),
		Watches: graph.Keys(
			a.Network,
			a.Seed,
			a.BootInfo,
			a.Identity,
			a.Clock,
			a.Archive,
			a.Peers,
			a.Store,
			a.PKI,
			a.Uplink,
			a.Settings,
			a.Config,
			a.Current,
			a.Rotator,
			a.Etcd,
			a.Backups,
		),
	}
	if a.Containerd != nil {
		s.Watches = append(s.Watches, a.Containerd)
	}
	return s
}

func (a API) run(ctx context.Context) error {
	temporary, err := pki.SelfSigned(pki.Request{Name: "temporary", Hosts: []string{client.ServerName}})
	if err != nil {
		return err
	}
	s := &server{api: a, service: ctx, temporary: temporary}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf(":%d", client.Port))
	if err != nil {
		return err
	}
	rpc := grpc.NewServer(
		grpc.Creds(grpccredentials.NewTLS(s.tlsConfig())),
		grpc.ChainUnaryInterceptor(callWithReason, s.catchCall, s.guardCall),
		grpc.ChainStreamInterceptor(streamWithReason, s.catchStream, s.guardStream),
		grpc.ConnectionTimeout(handshakeTimeout), grpc.MaxConcurrentStreams(maxStreams), grpc.MaxHeaderListSize(16<<10),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second}))
	nodev1.RegisterNodeServer(rpc, s)
	nodev1.RegisterClusterServer(rpc, cluster{server: s})
	nodev1.RegisterHostServer(rpc, host{server: s})
	nodev1.RegisterMachineServer(rpc, machine{server: s})
	nodev1.RegisterRecoveryServer(rpc, recoveryServer{server: s})
	reflection.Register(rpc)

	served := make(chan error, 1)
	go func() { served <- rpc.Serve(netutil.LimitListener(listener, maxConnections)) }()
	a.Metrics.Provide(ctx, s.writeMetrics)
	key := "temporary key " + client.Fingerprint(temporary.Certificate)
	graph.Describe(ctx, key)
	a.Announce("until this node has read its own key, its API has the " + key)
	if _, err := a.Identity.Wait(ctx); err == nil {
		s.self()
		graph.Describe(ctx, "")
	}
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
		// Let the call that asked for this restart or shutdown get its answer.
		defer time.AfterFunc(time.Second, rpc.Stop).Stop()
		rpc.GracefulStop()
		return nil
	}
}
