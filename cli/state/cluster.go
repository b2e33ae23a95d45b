package state

import (
	"cmp"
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
	// Local is set for the cluster of "keelson up".
	Local bool `json:"local"`
	// Secret is the secret in the first node's seed. A node proves itself with it until CAs is known.
	Secret string `json:"secret"`
	// SecretExposed says that Secret is in user data, which others may read. It then ends when CAs are pinned.
	SecretExposed bool `json:"secretExposed,omitempty"`
	// CAs are the node API's, in PEM, pinned at first contact.
	CAs string `json:"authorities,omitempty"`
	// Undone are the CAs that a restore has gone back from, in PEM. They are never pinned again on a node's word.
	Undone string `json:"undone,omitempty"`
	// Origin identifies the configuration that the cluster was bootstrapped with.
	Origin string `json:"origin,omitempty"`
	Nodes  []Node `json:"nodes"`
	// Removed are the nodes that this home has removed last, oldest first. They are only called to be readmitted.
	Removed []Node `json:"removed,omitempty"`
	// Workers are where a few workers were last. They are only called for their copies of a backup, when none of Nodes
	// answers. As one of Nodes, a worker that this host cannot reach would delay each command for it.
	Workers []Node `json:"workers,omitempty"`
	// Endpoint is the load balancer in front of the controllers, if there is one. It has no name.
	Endpoint Node `json:"endpoint,omitzero"`
	// Epoch is the cluster's recovery epoch. A controller of an earlier one that answers at the endpoint is the
	// original of which this cluster is a restored copy, and has the same CAs and users.
	Epoch int64 `json:"epoch,omitempty"`
}

// maxWorkers is how many workers a home remembers. The first by name are those that get copies of backups.
const maxWorkers = 8

// maxRemoved is how many removed nodes a home remembers.
const maxRemoved = 100

// A Node is where one node answers. Both addresses have a port.
type Node struct {
	Name       string `json:"name"`
	NodeAPI    string `json:"nodeAPI"`
	Kubernetes string `json:"kubernetes"`
	// Secret is the secret in the node's seed, if that differs from the cluster's.
	Secret string `json:"secret,omitempty"`
	Reach  Reach  `json:"reach,omitempty"`
}

// At returns the node with the usual ports of a host.
func (n Node) At(host string) Node {
	n.NodeAPI = net.JoinHostPort(host, strconv.Itoa(client.Port))
	n.Kubernetes = net.JoinHostPort(host, strconv.Itoa(layout.APIServerPort))
	n.Reach = Inside
	return n
}

// Forwarded reports whether the node is reached through a port of this host, and so its LAN perhaps not at all.
func (n Node) Forwarded() bool {
	host, _, _ := net.SplitHostPort(n.NodeAPI)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// Awaited reports whether an installer image for the first node has been made, and that node is not adopted yet.
func (c Cluster) Awaited() bool { return !c.Local && c.CAs == "" && len(c.Nodes) == 0 }

// Shared returns the part that holds no secret.
func (c Cluster) Shared() Cluster {
	shared := Cluster{CAs: c.CAs, Endpoint: c.Endpoint, Epoch: c.Epoch}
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

// Retire drops a node, and remembers where it was: at the address that the home has, or else on host, which may be "".
func (c *Cluster) Retire(name, host string) {
	node := c.Node(name)
	if node.NodeAPI == "" && host != "" {
		node = node.At(host)
	}
	c.Drop(name)
	c.Removed = append(slices.DeleteFunc(c.Removed, func(n Node) bool { return n.Name == name }), node)
	c.Removed = c.Removed[max(len(c.Removed)-maxRemoved, 0):]
}

// LastSeen is like [Cluster.Node], but also finds a node that was retired.
func (c *Cluster) LastSeen(name string) Node {
	i := slices.IndexFunc(c.Removed, func(n Node) bool { return n.Name == name })
	if i < 0 || c.index(name) >= 0 {
		return c.Node(name)
	}
	return c.Removed[i]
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

// Learn records where the controllers are, so that a command can use another when one is down. The source is the
// node that listed the members. Its own address stays as it is, since it has just worked.
func (c *Cluster) Learn(source string, members []*nodev1.Member) (changed bool) {
	for _, m := range members {
		if m.GetAddress() == "" {
			continue
		}
		known := c.Node(m.GetName())
		newController := known.NodeAPI == "" && m.GetEtcd() == "voter"
		moved := m.GetName() != source && known.Reach == Inside && known.movedTo(m.GetAddress())
		if newController || moved {
			c.Put(known.At(m.GetAddress()))
			changed = true
		}
	}
	return c.learnWorkers(members, (*nodev1.Member).GetAddress) || changed
}

// learnWorkers keeps those that it knows if there are none now, as in a cluster that only awaits a restore.
func (c *Cluster) learnWorkers(members []*nodev1.Member, address func(*nodev1.Member) string) (changed bool) {
	var workers []Node
	for _, m := range members {
		if m.GetEtcd() == "" && address(m) != "" && !m.GetLeaving() {
			workers = append(workers, Node{Name: m.GetName()}.At(address(m)))
		}
	}
	slices.SortFunc(workers, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	workers = workers[:min(len(workers), maxWorkers)]
	if len(workers) == 0 || slices.Equal(workers, c.Workers) {
		return false
	}
	c.Workers = workers
	return true
}

// movedTo is false for a node that is reached by a host name or a forwarded port, which the user has chosen.
func (n Node) movedTo(address string) bool {
	known, err := netip.ParseAddrPort(n.NodeAPI)
	if err != nil || n.Forwarded() || known.Port() != client.Port {
		return false
	}
	return known.Addr().String() != address
}
