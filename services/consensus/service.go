// Package consensus runs etcd, embedded in a child of PID 1.
//
// Clients and peers must both present a certificate from the etcd authority.
// Clients are served on loopback only.
package consensus

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/credentials"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/logs"
	"github.com/keelson-os/keelson/services/pki"
	"github.com/keelson-os/keelson/services/process"
)

// Name is the name of the service and of its process.
const Name = "consensus"

// A Member is the local etcd, while it is part of a quorum.
type Member struct {
	Endpoint string
	TLS      *tls.Config
}

// Dial returns a client. The caller closes it.
func (m Member) Dial() (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: []string{m.Endpoint}, TLS: m.TLS, Logger: zap.NewNop()})
}

// Service returns the service.
func Service(reaper *process.Reaper, store *logs.Store, self *graph.Value[*identity.Identity], hosts graph.Key, out *graph.Value[Member]) graph.Service {
	const grace = 15 * time.Second
	return graph.Service{Name: Name, Needs: graph.Keys(self, hosts), Provides: graph.Keys(out), StopTimeout: grace + 5*time.Second, Run: func(ctx context.Context) error {
		config, member, err := prepare(self.Get(ctx))
		if err != nil {
			return err
		}
		talk := func(ctx context.Context, link *process.Link[Config, health]) error {
			if err := link.Send(config); err != nil {
				return err
			}
			for {
				h, err := link.Receive()
				switch {
				case err != nil:
					return err
				case h.Trouble != "":
					out.Withdraw(ctx, h.Trouble)
				default:
					out.Provide(ctx, member)
				}
			}
		}
		return process.Child[Config, health]{Name: Name, Log: Name, Path: layout.Init, Grace: grace, Talk: talk}.Supervise(ctx, reaper, store)
	}}
}

func prepare(id *identity.Identity) (Config, Member, error) {
	config := Config{
		Name: id.Name, DataDir: layout.EtcdData, Slowdown: id.Cluster.Slowdown, Token: id.ClusterKey.ID(),
		ClientAddress: fmt.Sprintf("127.0.0.1:%d", layout.EtcdClientPort),
		PeerAddress:   fmt.Sprintf("0.0.0.0:%d", layout.EtcdPeerPort),
		PeerName:      fmt.Sprintf("%s:%d", id.MemberName(), layout.EtcdPeerPort),
		HTTPSocket:    filepath.Join(layout.EtcdCredentials, "http.sock"),
		Credential:    filepath.Join(layout.EtcdCredentials, "member.pem"),
		Authorities:   filepath.Join(layout.EtcdCredentials, "authorities.pem"),
	}
	authority, err := id.Authority(pki.Etcd)
	if err != nil {
		return Config{}, Member{}, err
	}
	leaf, err := authority.Issue(pki.Request{Name: id.Name, Hosts: []string{id.MemberName(), "127.0.0.1"}, Client: true})
	if err != nil {
		return Config{}, Member{}, err
	}
	member := Member{"https://" + config.ClientAddress, &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: authority.Pool(), Certificates: []tls.Certificate{leaf.TLS()}}}
	return config, member, errors.Join(os.MkdirAll(layout.EtcdCredentials, 0o700),
		credentials.WriteLeaf(config.Credential, authority, leaf), credentials.WriteBundle(config.Authorities, authority))
}
