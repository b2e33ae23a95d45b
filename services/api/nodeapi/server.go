// Package nodeapi serves the node API, the gRPC API through which the CLI manages one machine.
//
// The service needs no other and only watches them, so it answers whatever else is broken, and it is the last to
// stop. A call that needs a service which is down fails with that service's root cause.
//
// A call passes these steps: access.go decides whom the node obeys at the moment, permissions.go what that caller
// may do, and interceptors.go enforces it and writes the audit log. errors.go gives a failure its gRPC status and
// its reason code. The other files hold the handlers, by subject.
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
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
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
	"github.com/keelson-os/keelson/services/cluster/volumebackup"
	"github.com/keelson-os/keelson/services/node/bootkeys"
	"github.com/keelson-os/keelson/services/node/clock"
	"github.com/keelson-os/keelson/services/node/diskkeys"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/mirrored"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/power"
	"github.com/keelson-os/keelson/services/node/update"
	"github.com/keelson-os/keelson/services/workload/containerd"
	"github.com/keelson-os/keelson/storage/bootinfo"
	"github.com/keelson-os/keelson/storage/smart"
)

// Limits on callers. A message is at most 4 MiB, gRPC's default.
const (
	maxConnections   = 256
	maxStreams       = 64
	maxHeaderBytes   = 16 << 10
	handshakeTimeout = 20 * time.Second
)

// Services is the node's whole graph, with the services of its child processes.
type Services interface {
	Statuses() ([]graph.Status, <-chan struct{})
	Restart(name string) error
	Addons() []kubelink.Addon
}

// API is what the service "node-api" is made from.
type API struct {
	// InNamespaces says that the node shares a host's kernel. It then has no DiskKeys, Slots or BootKeys.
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
	// Mirror is nil unless the system disk is one.
	Mirror *mirrored.Mirror
	// DiskHealth is nil in namespaces.
	DiskHealth *smart.Monitor

	Seed *graph.Value[identity.Search]
	// Identity is the one that the node started with. Current follows rotations of the CAs.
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
	Settings *graph.Value[*nodeconfig.Applier]
	Config   *graph.Value[*configrollout.Store]
	Backups  *graph.Value[*backup.Source]
	// VolumeBackups adds the volumes to what Backups takes.
	VolumeBackups *graph.Value[*volumebackup.Backups]
	// Platform is there from the start, and Described once the platform has answered.
	Platform  *graph.Value[config.Platform]
	Described *graph.Value[platform.Instance]
	// Containerd is nil on a machine that runs no pods.
	Containerd *graph.Value[containerd.Socket]

	// Metrics is the one value that the service provides.
	Metrics *graph.Value[metrics.Source]
}

// A server is one run of the service. It serves the gRPC service Node, and the others embed it.
type server struct {
	nodev1.UnimplementedNodeServer
	api API
	// service is the run's context, through which values are read.
	service context.Context
	// temporary is the API's certificate until the node has read its own.
	temporary pki.Certificate
	// These two outlive the services that provide them, so that a shutdown does not change whom the node obeys.
	member      atomic.Pointer[member]
	memberCache atomic.Pointer[membership.Cache]
	// recovering is held during a restore or a recovery of the quorum.
	recovering sync.Mutex
	// newKey is the key with which the node asks to be readmitted, once it has been asked to make one.
	newKey atomic.Pointer[pki.Certificate]
}

type clusterServer struct {
	nodev1.UnimplementedClusterServer
	*server
}

type hostServer struct {
	nodev1.UnimplementedHostServer
	*server
}

type machineServer struct {
	nodev1.UnimplementedMachineServer
	*server
}

type recoveryServer struct {
	nodev1.UnimplementedRecoveryServer
	*server
}

// Service returns the service "node-api".
func (a API) Service() graph.Service {
	watches := graph.Keys(
		a.Network, a.Seed, a.BootInfo, a.Identity, a.Clock, a.Archive, a.Peers, a.Store,
		a.PKI, a.Uplink, a.Settings, a.Config, a.Current, a.Rotator, a.Etcd, a.Backups, a.VolumeBackups,
		a.Platform, a.Described,
	)
	if a.Containerd != nil {
		watches = append(watches, a.Containerd)
	}
	return graph.Service{
		Name:        "node-api",
		Description: "Serves the API that the keelson command calls",
		Reason:      reason.NodeAPIFailed,
		Watches:     watches,
		Provides:    graph.Keys(a.Metrics),
		Last:        true,
		Run:         a.run,
	}
}

func (a API) run(ctx context.Context) error {
	temporary, err := pki.SelfSigned(pki.Request{Name: "temporary", Hosts: []string{client.ServerName}})
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf(":%d", client.Port))
	if err != nil {
		return err
	}
	s := &server{api: a, service: ctx, temporary: temporary}
	rpc := s.newGRPCServer()
	served := make(chan error, 1)
	go func() { served <- rpc.Serve(netutil.LimitListener(listener, maxConnections)) }()
	a.Metrics.Provide(ctx, s.writeMetrics)
	s.awaitIdentity()

	select {
	case err := <-served:
		return err
	case <-ctx.Done():
		// The call that asked for this restart or shutdown gets a second for its answer.
		deadline := time.AfterFunc(time.Second, rpc.Stop)
		defer deadline.Stop()
		rpc.GracefulStop()
		return nil
	}
}

func (s *server) newGRPCServer() *grpc.Server {
	rpc := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(s.tlsConfig())),
		grpc.ChainUnaryInterceptor(callWithReason, s.catchCall, s.guardCall),
		grpc.ChainStreamInterceptor(streamWithReason, s.catchStream, s.guardStream),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second}),
	)
	nodev1.RegisterNodeServer(rpc, s)
	nodev1.RegisterClusterServer(rpc, clusterServer{server: s})
	nodev1.RegisterHostServer(rpc, hostServer{server: s})
	nodev1.RegisterMachineServer(rpc, machineServer{server: s})
	nodev1.RegisterRecoveryServer(rpc, recoveryServer{server: s})
	reflection.Register(rpc)
	return rpc
}

// awaitIdentity shows the temporary key until the node has read its own. An operator who unlocks the disks compares
// it with the one that answers.
func (s *server) awaitIdentity() {
	key := "temporary key " + client.Fingerprint(s.temporary.Certificate)
	graph.Describe(s.service, key)
	s.api.Announce("until this node has read its own key, its API has the " + key)
	if _, err := s.api.Identity.Wait(s.service); err == nil {
		s.self() // remembers it, even if no call comes before the identity service stops
		graph.Describe(s.service, "")
	}
}
