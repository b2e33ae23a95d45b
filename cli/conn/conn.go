// Package conn finds a cluster's nodes, connects to them and calls them.
//
// The home knows the addresses of some nodes. Any other member is reached through a tunnel that one of those
// carries, or whichever controller answers at the cluster's endpoint, which is a load balancer.
//
// A node is trusted if its certificate is from a CA that the home has pinned, or if it proves the secret of
// its seed. One whose key is revoked, or that has only that secret, gets no call that could carry secrets or data.
// Each connection also keeps the home up to date: with new CAs after a rotation, with the controllers' addresses, and
// with what the cluster has revoked.
package conn

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

const (
	// CallTimeout bounds connecting, and each call that is not a stream.
	CallTimeout = 30 * time.Second
	// MaxAtOnce is how many nodes are called at the same time.
	MaxAtOnce = 16
)

// A Cluster is the way to a home's cluster. It holds no connection, and is passed by value.
type Cluster struct {
	Home state.Home
	UI   ui.UI
	// Node is the name of the node that the user has selected with --node, or empty.
	Node string
	// Stray takes the place of Node if it has an address.
	Stray Stray
}

// Whole returns the cluster with no node selected. A command for one node uses it for calls about the whole cluster.
func (c Cluster) Whole() Cluster { return Cluster{Home: c.Home, UI: c.UI} }

// WithStray returns the cluster with a stray selected.
func (c Cluster) WithStray(stray Stray) Cluster {
	c.Stray = stray
	return c
}

// State returns what the home knows of the cluster, or an error if that includes no node and no endpoint.
func (c Cluster) State() (*state.Cluster, error) {
	cluster, err := c.Home.Cluster()
	if err != nil || len(cluster.Entrances()) > 0 {
		return &cluster, err
	}
	if cluster.Local {
		return &cluster, errors.New(`the cluster has no nodes yet; run "keelson up" again`)
	}
	return &cluster, errors.New(
		`the cluster has no nodes yet; start the first one from its image or user data, ` +
			`and run "keelson adopt ADDRESS"`)
}

// KeepRevocations stores a node's list of revocations in the home. It warns if that fails, since a later restore
// would then bring back what has just been revoked.
func (c Cluster) KeepRevocations(document []byte) {
	if err := c.Home.KeepRevocations(document); err != nil {
		c.UI.Progress("This home has not kept that for a later restore: " + err.Error())
	}
}

// A Session is a connection to one node.
type Session struct {
	*client.Client
	Node state.Node
	// LastStatus is what the node said when the connection was made, unless its user has asked again since.
	LastStatus *nodev1.StatusResponse
	// carrier is the session that this one is tunnelled through, if any.
	carrier *Session
	// outsider says that the node has not shown that it is a member now, whatever its status says.
	outsider bool
	// remote is the other end of the connection, and reach is the kind of that address.
	remote net.Addr
	reach  state.Reach
}

// Close ends the connection. It does nothing for a nil session.
func (s *Session) Close() error {
	if s == nil {
		return nil
	}
	defer s.carrier.Close()
	return s.Client.Close()
}

// A Func does something on one node. It does not close the session.
type Func = func(context.Context, *Session) error

// Bounded gives use a deadline of [CallTimeout].
func Bounded(use Func) Func {
	return func(ctx context.Context, s *Session) error {
		ctx, cancel := context.WithTimeout(ctx, CallTimeout)
		defer cancel()
		return use(ctx, s)
	}
}
