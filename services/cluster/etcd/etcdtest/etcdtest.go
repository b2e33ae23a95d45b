// Package etcdtest runs real etcd members inside a test, on loopback and with mutual TLS.
package etcdtest

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
)

// A Cluster is any number of members, each of which is made when it is first named.
type Cluster struct {
	t           testing.TB
	dir         string
	ca          *pki.CA
	certificate pki.Certificate
	// host is a loopback address of its own, so that its members keep their ports while they are stopped.
	host    string
	members map[string]*Member
}

// A Member is one etcd.
type Member struct {
	cluster *Cluster
	config  etcd.Config
	health  atomic.Pointer[etcd.Health]
	stop    func()
}

// New returns a cluster with no members.
func New(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{
		t:       t,
		dir:     t.TempDir(),
		host:    fmt.Sprintf("127.%d.%d.1", 200+rand.N(50), rand.N(256)),
		members: map[string]*Member{},
	}
	var err error
	c.ca, err = pki.NewCA("etcd")
	Check(t, err)
	hosts := []string{c.host, "127.0.0.1", "etcd.keelson.test"}
	c.certificate, err = c.ca.Issue(pki.Request{Name: "test", Hosts: hosts, Client: true})
	Check(t, err)
	Check(t, kubecerts.WriteCertificate(filepath.Join(c.dir, "certificate"), c.ca, c.certificate))
	Check(t, kubecerts.WriteBundle(filepath.Join(c.dir, "cas"), c.ca))
	return c
}

// Member returns the named member, which is stopped at first.
func (c *Cluster) Member(name string) *Member {
	if c.members[name] == nil {
		port := 10000 + layout.EtcdClientPort + 2*len(c.members)
		peer := fmt.Sprintf("%s:%d", c.host, port+1)
		c.members[name] = &Member{cluster: c, config: etcd.Config{
			Name:          name,
			Token:         "test",
			Slowdown:      1,
			DataDir:       filepath.Join(c.dir, name),
			ClientAddress: fmt.Sprintf("%s:%d", c.host, port),
			PeerAddress:   peer,
			PeerName:      peer,
			HTTPSocket:    filepath.Join(c.dir, fmt.Sprint(port)),
			Credential:    filepath.Join(c.dir, "certificate"),
			CAs:           filepath.Join(c.dir, "cas"),
		}}
	}
	return c.members[name]
}

// PeerURL is what the others know a member by.
func (c *Cluster) PeerURL(name string) string { return "https://" + c.Member(name).config.PeerName }

// Start runs the member, unless it runs. One with no data joins the named members, or with none bootstraps.
func (m *Member) Start(peers ...string) {
	if m.stop != nil {
		return
	}
	config := m.config
	for _, name := range peers {
		if config.Peers == nil {
			config.Peers = map[string]string{}
		}
		config.Peers[name] = m.cluster.PeerURL(name)
	}
	ctx, cancel := context.WithCancel(m.cluster.t.Context())
	var running sync.WaitGroup
	running.Go(func() { m.keepRunning(ctx, config) })
	m.stop = func() { cancel(); running.Wait() }
	m.cluster.t.Cleanup(m.stop)
}

// keepRunning starts the member again after each failure, as its service would.
func (m *Member) keepRunning(ctx context.Context, config etcd.Config) {
	note := func(h etcd.Health) error {
		m.health.Store(&h)
		return nil
	}
	for range retry.Poll(ctx, 200*time.Millisecond) {
		if err := etcd.Run(ctx, config, note); err != nil {
			m.health.Store(&etcd.Health{Trouble: err.Error()})
		}
	}
}

// Config returns the member's configuration, for a test that runs it in some other way.
func (m *Member) Config() etcd.Config { return m.config }

// Access returns what another client needs: the member's address, and in PEM its CA and a certificate with
// its key.
func (m *Member) Access() (address string, ca, credential []byte) {
	credential, err := m.cluster.certificate.PEM()
	if err != nil {
		m.cluster.t.Fatal(err)
	}
	return m.config.ClientAddress, m.cluster.ca.Bundle(), credential
}

// Dir returns where its data is.
func (m *Member) Dir() string { return m.config.DataDir }

// Obey has the member carry out the order in a file, if there is one when it next starts.
func (m *Member) Obey(orderFile string) { m.config.Order = orderFile }

// Stop ends the member. Its data stays.
func (m *Member) Stop() {
	if m.stop != nil {
		m.stop()
		m.stop = nil
		m.health.Store(nil)
	}
}

// Health returns what it last reported.
func (m *Member) Health() etcd.Health {
	if h := m.health.Load(); h != nil {
		return *h
	}
	return etcd.Health{Trouble: "stopped"}
}

// Dial waits until the member is part of a quorum, and returns a client that is closed when the test ends.
func (m *Member) Dial() *clientv3.Client {
	c := m.cluster
	c.t.Helper()
	graphtest.Eventually(c.t, time.Minute, func() error {
		if trouble := m.Health().Trouble; trouble != "" {
			return errors.New(trouble)
		}
		return nil
	})
	client, err := m.Endpoint().Dial()
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { client.Close() })
	return client
}

// Endpoint returns the member as services know it.
func (m *Member) Endpoint() etcd.Member {
	c := m.cluster
	return etcd.Member{
		Endpoint: "https://" + m.config.ClientAddress,
		TLS:      &tls.Config{RootCAs: c.ca.Pool(), Certificates: []tls.Certificate{c.certificate.TLS()}},
	}
}

// Alone returns the running member of a new cluster of one.
func Alone(t testing.TB) *Member {
	t.Helper()
	m := New(t).Member("alone")
	m.Start()
	return m
}
