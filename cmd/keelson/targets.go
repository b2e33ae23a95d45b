package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

func (c *cli) cluster() (*state.Cluster, error) {
	cluster, err := c.home.Cluster()
	if err == nil && !cluster.Local && len(cluster.Nodes) == 0 {
		err = errors.New(
			`the cluster has no nodes yet; start a machine from the founding medium, and run "keelson adopt ADDRESS"`,
		)
	} else if err == nil && len(cluster.Nodes) == 0 {
		err = errors.New(`the cluster has no nodes yet; run "keelson up" again`)
	}
	return &cluster, err
}

// members asks a node who belongs, and notes where the controllers are.
func (c *cli) members(ctx context.Context, s *session) ([]*nodev1.Member, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := s.ListNodes(ctx, &nodev1.ListNodesRequest{})
	if err != nil || s.node.Forwarded() || s.carrier != nil {
		return reply.GetMembers(), err
	}
	if cluster, err := c.cluster(); err == nil && cluster.Learn(s.node.Name, reply.GetMembers()) {
		_ = c.home.Edit(
			func(cluster *state.Cluster) { cluster.Learn(s.node.Name, reply.GetMembers()) },
		) // or else the next command does
	}
	return reply.GetMembers(), nil
}

// everyNode returns the home's nodes, and any further members that one of those tells of.
// If none answers, the error says why, and the home's nodes are still returned.
func (c *cli) everyNode(ctx context.Context, cluster *state.Cluster) ([]state.Node, error) {
	s, err := c.best(ctx, cluster.Nodes, isMember)
	if err != nil {
		return cluster.Nodes, err
	}
	defer s.Close()
	members, _ := c.members(ctx, s) // one that has not joined knows of none
	for _, m := range members {
		cluster.Put(cluster.Node(m.GetName()))
	}
	return cluster.Nodes, nil
}

// find returns the named node.
func (c *cli) find(ctx context.Context, name string) (state.Node, error) {
	cluster, err := c.cluster()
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
		if names = append(names, node.Name); node.Name == name {
			return node, nil
		}
	}
	return state.Node{}, fmt.Errorf("there is no node %q; there are: %.500s", name, strings.Join(names, ", "))
}

// targets returns the node of --node, or else all. A revoked user gets an error, and with it the home's nodes.
func (c *cli) targets(ctx context.Context) ([]state.Node, error) {
	if c.node != "" {
		node, err := c.find(ctx, strings.ToLower(c.node))
		if err != nil {
			return nil, err
		}
		return []state.Node{node}, nil
	}
	cluster, err := c.cluster()
	if err != nil {
		return nil, err
	}
	nodes, err := c.everyNode(ctx, cluster)
	if revoked(err) {
		return nodes, err
	}
	return nodes, nil // after any other error, each will be found unreachable
}

// errWhichNode refuses to guess among several.
var errWhichNode = errors.New("say which node, with --node")

// target returns the node of --node, or else the only one.
func (c *cli) target(ctx context.Context) (state.Node, error) {
	nodes, err := c.targets(ctx)
	if err == nil && len(nodes) != 1 {
		err = errWhichNode
	}
	if err != nil {
		return state.Node{}, err
	}
	return nodes[0], nil
}

// controllers returns the node of --node, or else those that have that role.
func (c *cli) controllers(ctx context.Context) (nodes []state.Node, err error) {
	if c.node != "" {
		return c.targets(ctx)
	}
	members, err := c.listNodes(ctx, nil)
	if err != nil {
		return nil, err
	}
	cluster, err := c.cluster()
	if err != nil {
		return nil, err
	}
	for _, m := range members {
		if m.Etcd != "" {
			nodes = append(nodes, cluster.Node(m.Name))
		}
	}
	return nodes, nil
}
