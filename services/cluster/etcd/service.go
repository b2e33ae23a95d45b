// Package etcd runs etcd, embedded in a child of PID 1.
//
// Clients and peers must both present a certificate from the etcd authority.
// Clients are served on loopback only.
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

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

// Service returns the service.
func (e Etcd) Service() graph.Service {
	return graph.Service{
		Name:        Name,
		Needs:       graph.Keys(e.Identity, e.ControllerSecrets, e.MemberCache, e.Hosts, e.Dir, e.Quota),
		Watches:     graph.Keys(e.Address),
		Provides:    graph.Keys(e.Member),
		StopTimeout: grace + 5*time.Second,
		Run:         e.run,
	}
}

func (e Etcd) run(ctx context.Context) error {
	folder := e.Dir.Get(ctx)
	if err := saveReplaced(ctx, layout.RecoveryOrder, folder, e.Keep); err != nil {
		return err
	}
	start := startup{
		folder:   folder,
		order:    layout.RecoveryOrder,
		traces:   []string{layout.PKICache, layout.Backups, layout.UpgradeSnapshot},
		seat:     e.ControllerSecrets.Get(ctx).ID,
		view:     e.MemberCache.Get(ctx).View(),
		examiner: Examiner{Reaper: e.Reaper, Program: layout.Init},
	}
	err := start.check(ctx)
	if err == nil {
		err = e.supervise(ctx)
	}
	if err != nil {
		err = e.diagnose(ctx, err)
	}
	if damage, ok := errors.AsType[Damage](err); ok {
		return e.standDown(ctx, damage)
	}
	return err
}

// quota leaves room for the copy that a defragmentation makes, and for backups.
func (e Etcd) quota(ctx context.Context) int64 {
	return min(
		int64(e.Quota.Get(ctx)),
		cmp.Or(inspect.Usage(filepath.Dir(e.Dir.Get(ctx))).GetSizeBytes()/3, math.MaxInt64),
	)
}

func (e Etcd) supervise(ctx context.Context) error {
	staying, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	book := e.MemberCache.Get(ctx)
	config, member, err := prepare(e.Identity.Get(ctx), e.ControllerSecrets.Get(ctx), e.Dir.Get(ctx))
	if err != nil {
		return err
	}
	config.Quota, member.Condemn = e.quota(ctx), func(d Damage) { cancel(d) }
	// Once a cluster has existed, a member that has lost its data must not begin another.
	if view := book.View(); view.Revision != 0 {
		config.Peers = map[string]string{}
		for _, m := range view.Where((*membership.Member).InEtcd) {
			config.Peers[m.Name] = PeerURL(m.Name)
		}
	}
	tell := func(quorate bool, leader string) {
		book.Report(func(p *membership.Presence) { p.Quorate, p.Leader = quorate, leader })
	}
	talk := func(ctx context.Context, link *process.Link[Config, Health]) error {
		defer tell(false, "")
		if err := link.Send(config); err != nil {
			return err
		}
		var mu sync.Mutex
		last := Health{Trouble: "not started"}
		heed := func(h Health) {
			mu.Lock()
			defer mu.Unlock()
			switch {
			case h == last, staying.Err() != nil:
				return
			case h.Damaged:
				cancel(Damage(h.Trouble))
			case h.Trouble != "":
				e.Member.Withdraw(ctx, errors.New(h.Trouble))
			case last.Trouble != "":
				os.RemoveAll(filepath.Join(config.DataDir, layout.EtcdDamaged))
				e.Member.Provide(ctx, member)
			}
			last = h
			tell(h.Trouble == "", h.Leader)
		}
		patience := 3 * heartbeat * time.Duration(config.Slowdown)
		silence := time.AfterFunc(
			time.Hour,
			func() { heed(Health{Trouble: "the etcd process has stopped responding"}) },
		)
		defer silence.Stop()
		for {
			h, err := link.Receive()
			if err != nil {
				return err
			}
			silence.Reset(patience)
			e.Revision.Store(h.Revision)
			h.Revision = 0
			heed(h)
		}
	}
	go func() { cancel(e.awaitMove(staying)) }()
	err = process.Child[Config, Health]{
		Name:  Name,
		Log:   Name,
		Path:  layout.Init,
		Grace: grace,
		Talk:  talk,
	}.Supervise(
		staying,
		e.Reaper,
		e.Logs,
	)
	e.Member.Withdraw(ctx, errors.New("it has stopped"))
	return cmp.Or(context.Cause(staying), err)
}

// awaitMove returns when the node's address changes. etcd would take most of a minute to give up its connections from the old one.
func (e Etcd) awaitMove(ctx context.Context) error {
	var first netip.Addr
	for address, known := range e.Address.Watch(ctx) {
		if first = cmp.Or(
			first,
			address,
		); known && address != first &&
			len(e.MemberCache.Get(ctx).View().Where((*membership.Member).InEtcd)) > 1 {
			return errors.New("the node's address has changed")
		}
	}
	return ctx.Err()
}

func prepare(id *identity.Identity, seat *identity.ControllerSecrets, folder string) (Config, Member, error) {
	config := Config{
		Name:          id.Name,
		DataDir:       folder,
		Slowdown:      id.Cluster.Slowdown,
		Token:         seat.ClusterKey.ID(),
		Order:         layout.RecoveryOrder,
		ClientAddress: fmt.Sprintf("127.0.0.1:%d", layout.EtcdClientPort),
		PeerAddress:   fmt.Sprintf("0.0.0.0:%d", layout.EtcdPeerPort),
		PeerName:      peerName(id.Name),
		HTTPSocket:    filepath.Join(layout.EtcdCredentials, "http.sock"),
		Credential:    layout.EtcdMember,
		CAs:           filepath.Join(layout.EtcdCredentials, "authorities.pem"),
	}
	authority, err := seat.CA(pki.Etcd)
	if err != nil {
		return Config{}, Member{}, err
	}
	leaf, err := authority.Issue(
		pki.Request{Name: id.Name, Hosts: []string{identity.MemberName(id.Name), "127.0.0.1"}, Client: true},
	)
	if err != nil {
		return Config{}, Member{}, err
	}
	member := Member{
		Endpoint: "https://" + config.ClientAddress,
		TLS: &tls.Config{
			MinVersion:   tls.VersionTLS13,
			RootCAs:      authority.Pool(),
			Certificates: []tls.Certificate{leaf.TLS()},
		},
	}
	if err := os.MkdirAll(layout.EtcdCredentials, 0o700); err != nil {
		return Config{}, Member{}, err
	}
	if err := kubecerts.WriteCertificate(config.Credential, authority, leaf); err != nil {
		return Config{}, Member{}, err
	}
	return config, member, kubecerts.WriteBundle(config.CAs, authority)
}
