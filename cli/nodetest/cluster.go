// Package nodetest runs fake nodes on loopback, for the tests of the CLI's packages.
//
// A fake node speaks the node API over real TLS. A test embeds [Node] in a struct of its own, overrides the calls
// that it cares about, and adds that to a [Cluster].
package nodetest

import (
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

// A Cluster is some fake nodes, and a home that knows them. The home has a user's key, and none of the owner's.
type Cluster struct {
	Home state.Home
	// CA issues the nodes' certificates, and the home has pinned it.
	CA *pki.CA

	t        testing.TB
	messages messages

	mu     sync.Mutex
	nodes  []*Node
	events []string
}

// NewCluster returns a cluster with no nodes, which lasts until the test ends.
func NewCluster(t testing.TB) *Cluster {
	t.Helper()
	ca, err := pki.NewCA("node")
	Must(t, err)
	c := &Cluster{Home: state.Home(t.TempDir()), CA: ca, t: t}
	_, err = c.Home.EnsureUser()
	Must(t, err)
	Must(t, c.Home.Save(state.Cluster{CAs: string(ca.Bundle())}))
	return c
}

// Must ends the test if there is an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantError fails the test unless there is an error whose text has the given part.
func WantError(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("want an error with %q, got: %v", part, err)
	}
}

// A Server is a [Node], or a struct that embeds one.
type Server interface {
	nodev1.NodeServer
	nodev1.ClusterServer
	nodev1.HostServer
	nodev1.MachineServer
	nodev1.RecoveryServer
	fake() *Node
}

// Add starts nodes, makes them members, and tells the home their addresses.
func (c *Cluster) Add(servers ...Server) {
	c.t.Helper()
	for _, server := range servers {
		n := server.fake()
		n.cluster = c
		n.Edit(func(s *nodev1.StatusResponse) { s.Authorities = c.CA.Bundle() })
		c.serve(server)
		c.mu.Lock()
		c.nodes = append(c.nodes, n)
		c.mu.Unlock()
		Must(c.t, c.Home.Edit(func(cluster *state.Cluster) { cluster.Put(n.Address()) }))
	}
}

func (c *Cluster) serve(server Server) {
	c.t.Helper()
	n := server.fake()
	certificate, err := c.CA.Issue(pki.Request{Name: n.Name, Hosts: []string{client.ServerName}})
	Must(c.t, err)
	n.Certificate = certificate.Certificate
	listener, err := new(net.ListenConfig).Listen(c.t.Context(), "tcp", "127.0.0.1:0")
	Must(c.t, err)
	n.address = listener.Addr().String()
	n.server = grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{certificate.TLS()},
		ClientAuth:   tls.RequireAnyClientCert,
	})))
	nodev1.RegisterNodeServer(n.server, server)
	nodev1.RegisterClusterServer(n.server, server)
	nodev1.RegisterHostServer(n.server, server)
	nodev1.RegisterMachineServer(n.server, server)
	nodev1.RegisterRecoveryServer(n.server, server)
	go func() { _ = n.server.Serve(listener) }() // until it is stopped
	c.t.Cleanup(n.server.Stop)
}

// Remove takes a node off the member list. It goes on serving.
func (c *Cluster) Remove(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes = slices.DeleteFunc(c.nodes, func(n *Node) bool { return n.Name == name })
}

func (c *Cluster) members() []*Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.nodes)
}

// Conn returns the way to the cluster for a user who has passed --yes, and has no terminal.
func (c *Cluster) Conn() conn.Cluster {
	return conn.Cluster{Home: c.Home, UI: ui.UI{Messages: &c.messages, Yes: true}}
}

// Said returns all progress messages so far.
func (c *Cluster) Said() string { return c.messages.String() }

// Record notes an event, for a test that checks the order of calls across nodes.
func (c *Cluster) Record(event string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events = append(c.events, event)
}

// WantEvents fails the test unless exactly these events have been recorded, in this order.
func (c *Cluster) WantEvents(want ...string) {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Equal(c.events, want) {
		c.t.Errorf("the events are\n%q, want\n%q", c.events, want)
	}
}

// messages is a buffer that is safe for concurrent use.
type messages struct {
	mu   sync.Mutex
	text strings.Builder
}

func (m *messages) Write(data []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.text.Write(data)
}

func (m *messages) String() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.text.String()
}
