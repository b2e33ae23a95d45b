package state

import (
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/layout"
)

// Cluster is how to reach a cluster and recognise it.
type Cluster struct {
	// Local marks the cluster of "keelson up".
	Local bool `json:"local"`
	// Secret is the seed's. With it a node proves itself until Authorities is known.
	Secret string `json:"secret"`
	// CAs are the node API's, in PEM, pinned at first contact.
	CAs string `json:"authorities,omitempty"`
	// Undone are authorities that a restore has gone back from, in PEM. A node that still has them is not followed.
	Undone string `json:"undone,omitempty"`
	// Origin identifies the configuration that the cluster was founded with.
	Origin string `json:"origin,omitempty"`
	Nodes  []Node `json:"nodes"`
}

// A Node is where one node answers. Both addresses have a port.
type Node struct {
	Name       string `json:"name"`
	NodeAPI    string `json:"nodeAPI"`
	Kubernetes string `json:"kubernetes"`
	// Secret is its seed's, if that is not the cluster's.
	Secret string `json:"secret,omitempty"`
}

// At returns the node with the usual ports of a host.
func (n Node) At(host string) Node {
	n.NodeAPI, n.Kubernetes = net.JoinHostPort(
		host,
		strconv.Itoa(client.Port),
	), net.JoinHostPort(
		host,
		strconv.Itoa(layout.APIServerPort),
	)
	return n
}

// Forwarded reports whether the node is reached through a port of this host, and so its LAN perhaps not at all.
func (n Node) Forwarded() bool {
	host, _, _ := net.SplitHostPort(n.NodeAPI)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// Awaited reports whether a founding medium has been made, and its machine not met yet.
func (c Cluster) Awaited() bool { return !c.Local && c.CAs == "" && len(c.Nodes) == 0 }

// Shared returns the part that holds no secret.
func (c Cluster) Shared() Cluster {
	shared := Cluster{CAs: c.CAs}
	for _, n := range c.Nodes {
		n.Secret = ""
		shared.Put(n)
	}
	return shared
}

// Put adds a node, or replaces the one with its name.
func (c *Cluster) Put(node Node) {
	if i := c.index(node.Name); i >= 0 {
		c.Nodes[i] = node
	} else {
		c.Nodes = append(c.Nodes, node)
	}
}

// Drop removes a node.
func (c *Cluster) Drop(name string) {
	c.Nodes = slices.DeleteFunc(c.Nodes, func(n Node) bool { return n.Name == name })
}

// Node returns the named node. One that is not listed has no addresses.
func (c *Cluster) Node(name string) Node {
	if i := c.index(name); i >= 0 {
		return c.Nodes[i]
	}
	return Node{Name: name}
}

func (c *Cluster) index(name string) int {
	return slices.IndexFunc(c.Nodes, func(n Node) bool { return n.Name == name })
}

// Learn records where the controllers are, so that one can stand in for another.
// The node that told, and any that is reached by a host name or a forwarded port, stays as it is.
func (c *Cluster) Learn(teller string, members []*nodev1.Member) (changed bool) {
	for _, m := range members {
		known := c.Node(m.GetName())
		address, err := netip.ParseAddrPort(known.NodeAPI)
		moved := err == nil && m.GetName() != teller && !known.Forwarded() && address.Port() == client.Port &&
			address.Addr().String() != m.GetAddress()
		if m.GetAddress() != "" && (moved || known.NodeAPI == "" && m.GetEtcd() == "voter") {
			c.Put(known.At(m.GetAddress()))
			changed = true
		}
	}
	return changed
}
