package conn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

var (
	// ErrWhichNode is returned when a command acts on one node, there are several, and none is selected.
	ErrWhichNode = errors.New("say which node, with --node")
	// ErrNoMember is wrapped in the error for a name that the cluster does not know.
	ErrNoMember = errors.New("there is no node")
)

// NodeAt returns a node by an address, which may include the node API's port.
func NodeAt(name, address string) state.Node {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return state.Node{Name: name}.At(strings.Trim(address, "[]"))
	}
	node := state.Node{Name: name}.At(host)
	node.NodeAPI = address
	return node
}

// Find returns the named node. It has no address if the home knows it only from the member list.
func (c Cluster) Find(ctx context.Context, name string) (state.Node, error) {
	cluster, err := c.State()
	if err != nil {
		return state.Node{}, err
	}
	if node := cluster.Node(name); node.NodeAPI != "" {
		return node, nil
	}
	nodes, err := c.everyNode(ctx, cluster)
	if err != nil {
		return state.Node{}, fmt.Errorf("ask where %s is: %w", name, err)
	}
	var names []string
	for _, node := range nodes {
		if node.Name == name {
			return node, nil
		}
		names = append(names, node.Name)
	}
	return state.Node{}, noSuchNode(name, names)
}

func noSuchNode(name string, known []string) error {
	return fmt.Errorf("%w %q; there are: %.500s", ErrNoMember, name, strings.Join(known, ", "))
}

func (c Cluster) selected(ctx context.Context) (state.Node, error) {
	return c.Find(ctx, strings.ToLower(c.Node))
}

// everyNode returns the home's nodes, and any further members that one of those knows.
// If none answers, the error says why, and the home's nodes are still returned.
func (c Cluster) everyNode(ctx context.Context, cluster *state.Cluster) ([]state.Node, error) {
	s, err := c.AnyMember(ctx, cluster.Entrances())
	if err != nil {
		return cluster.Nodes, err
	}
	defer s.Close()
	members, err := c.MembersKnownTo(ctx, s)
	if err != nil && len(cluster.Nodes) == 0 { // otherwise it may be a node that has not joined, and knows none
		return nil, Named(s.Node.Name, err)
	}
	for _, m := range members {
		cluster.Put(cluster.Node(m.GetName()))
	}
	return cluster.Nodes, nil
}

// Targets returns the selected node, or else all nodes. A revoked user gets an error, and with it the home's nodes.
func (c Cluster) Targets(ctx context.Context) ([]state.Node, error) {
	if c.Node != "" {
		node, err := c.selected(ctx)
		if err != nil {
			return nil, err
		}
		return []state.Node{node}, nil
	}
	cluster, err := c.State()
	if err != nil {
		return nil, err
	}
	nodes, err := c.everyNode(ctx, cluster)
	if IsRevoked(err) || len(nodes) == 0 { // a home may have only the endpoint
		return nodes, err
	}
	return nodes, nil // after any other error, the caller will report each node as unreachable
}

// Target returns the selected node, or else the only one.
func (c Cluster) Target(ctx context.Context) (state.Node, error) {
	nodes, err := c.Targets(ctx)
	if err != nil {
		return state.Node{}, err
	}
	if len(nodes) != 1 {
		return state.Node{}, ErrWhichNode
	}
	return nodes[0], nil
}

// Controllers returns the selected node, or else the members of etcd and those that are queued to join it.
func (c Cluster) Controllers(ctx context.Context) ([]state.Node, error) {
	if c.Node != "" {
		return c.Targets(ctx)
	}
	members, err := c.Members(ctx)
	if err != nil {
		return nil, err
	}
	return c.NodesOf(members, func(m *nodev1.Member) bool { return m.GetEtcd() != "" })
}

// NodesOf returns those of the members that are wanted, with the addresses that the home has for them.
func (c Cluster) NodesOf(members []*nodev1.Member, wanted func(*nodev1.Member) bool) ([]state.Node, error) {
	cluster, err := c.State()
	if err != nil {
		return nil, err
	}
	var nodes []state.Node
	for _, m := range members {
		if wanted(m) {
			nodes = append(nodes, cluster.Node(m.GetName()))
		}
	}
	return nodes, nil
}
