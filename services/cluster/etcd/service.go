// Package etcd runs etcd, embedded in a child of PID 1.
//
// Clients and peers must both present a certificate from the etcd CA.
// Clients are served on loopback only.
package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/inspect"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// Name is the name of the service and of its process.
const Name = nodeconfig.ConsensusService

const grace = 15 * time.Second

// A Member is the local etcd, while it is part of a quorum.
type Member struct {
	Endpoint string
	TLS      *tls.Config
	// Condemn stops it, as one whose data is of no use.
	Condemn func(Damage)
}

// Dial returns a client. The caller closes it.
func (m Member) Dial() (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: []string{m.Endpoint}, TLS: m.TLS, Logger: zap.NewNop()})
}

// PeerURL is what etcd knows a member by.
func PeerURL(name string) string { return "https://" + peerName(name) }

func peerName(name string) string {
	return fmt.Sprintf("%s:%d", identity.MemberName(name), layout.EtcdPeerPort)
}

// Etcd is the service "consensus".
type Etcd struct {
	Reaper *process.Reaper
	Logs   *logs.Store
	// Revision is kept at the last that the member has applied, also while it has no quorum.
	Revision *atomic.Int64
	// Keep is called before a restore or a recovery replaces the data.
	Keep Keep

	Quota             *graph.Value[nodeconfig.Quota]
	Identity          *graph.Value[*identity.Identity]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	MemberCache       *graph.Value[*membership.Cache]
	Hosts             graph.Key
	Dir               *graph.Value[string]
	Address           *graph.Value[netip.Addr]
	Member            *graph.Value[Member]
}

// Service provides Member for as long as the local member votes as part of a quorum.
func (e Etcd) Service() graph.Service {
	return graph.Service{
		Name:        Name,
		Description: "Runs etcd",
		Reason:      reason.EtcdFailed,
		Needs:       graph.Keys(e.Identity, e.ControllerSecrets, e.MemberCache, e.Hosts, e.Dir, e.Quota),
		Watches:     graph.Keys(e.Address),
		Provides:    graph.Keys(e.Member),
		StopTimeout: grace + 5*time.Second,
		Run:         e.run,
	}
}

func (e Etcd) run(ctx context.Context) error {
	dir := e.Dir.Get(ctx)
	if err := saveReplaced(ctx, layout.RecoveryOrder, dir, e.Keep); err != nil {
		return err
	}
	start := startup{
		dir:      dir,
		order:    layout.RecoveryOrder,
		traces:   []string{layout.PKICache, layout.Backups, layout.UpgradeSnapshot},
		etcdID:   e.ControllerSecrets.Get(ctx).ID,
		view:     e.MemberCache.Get(ctx).View(),
		examiner: Examiner{Reaper: e.Reaper, Program: layout.Init},
	}
	err := start.check(ctx)
	if err == nil {
		err = e.supervise(ctx)
	}
	if err != nil {
		err = start.diagnose(ctx, err)
	}
	if damage, ok := errors.AsType[Damage](err); ok {
		return e.reportDamage(ctx, damage)
	}
	return err
}

// quota is at most a third of the disk, which leaves room for the copy that a defragmentation makes, and for backups.
func (e Etcd) quota(ctx context.Context) int64 {
	configured := int64(e.Quota.Get(ctx))
	third := inspect.Usage(filepath.Dir(e.Dir.Get(ctx))).GetSizeBytes() / 3
	if third == 0 { // the disk's size is not known
		return configured
	}
	return min(configured, third)
}

// prepare issues the member's certificate, and writes the files that its configuration names.
func prepare(id *identity.Identity, secrets *identity.ControllerSecrets, dir string) (Config, Member, error) {
	config := Config{
		Name:          id.Name,
		DataDir:       dir,
		Slowdown:      id.Cluster.Slowdown,
		Token:         secrets.ClusterKey.ID(),
		Order:         layout.RecoveryOrder,
		ClientAddress: fmt.Sprintf("127.0.0.1:%d", layout.EtcdClientPort),
		PeerAddress:   fmt.Sprintf("0.0.0.0:%d", layout.EtcdPeerPort),
		PeerName:      peerName(id.Name),
		HTTPSocket:    filepath.Join(layout.EtcdCredentials, "http.sock"),
		Credential:    layout.EtcdMember,
		CAs:           filepath.Join(layout.EtcdCredentials, "authorities.pem"),
	}
	ca, err := secrets.CA(pki.Etcd)
	if err != nil {
		return Config{}, Member{}, err
	}
	hosts := []string{identity.MemberName(id.Name), "127.0.0.1"}
	certificate, err := ca.Issue(pki.Request{Name: id.Name, Hosts: hosts, Client: true})
	if err != nil {
		return Config{}, Member{}, err
	}
	member := Member{
		Endpoint: "https://" + config.ClientAddress,
		TLS: &tls.Config{
			MinVersion:   tls.VersionTLS13,
			RootCAs:      ca.Pool(),
			Certificates: []tls.Certificate{certificate.TLS()},
		},
	}
	if err := os.MkdirAll(layout.EtcdCredentials, 0o700); err != nil {
		return Config{}, Member{}, err
	}
	if err := kubecerts.WriteCertificate(config.Credential, ca, certificate); err != nil {
		return Config{}, Member{}, err
	}
	return config, member, kubecerts.WriteBundle(config.CAs, ca)
}
