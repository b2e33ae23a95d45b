package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

const (
	// headStart is how long one node is tried alone, before the next is too.
	headStart = 250 * time.Millisecond
	maxAtOnce = 16
)

// How well a node suits a purpose. The search ends at the first that is ideal.
const (
	poor = iota
	fair
	ideal
)

func isMember(s *nodev1.StatusResponse) int {
	if len(s.GetRoles()) > 0 {
		return ideal
	}
	return poor
}

func serves(s *nodev1.StatusResponse) int {
	switch {
	case s.GetServing():
		return ideal
	case slices.Contains(s.GetRoles(), config.Controller):
		return fair
	default:
		return poor
	}
}

// best connects to the most suitable of the nodes that answer.
func (c *cli) best(
	ctx context.Context,
	nodes []state.Node,
	suits func(*nodev1.StatusResponse) int,
) (chosen *session, err error) {
	type attempt struct {
		s   *session
		err error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	attempts := make(chan attempt)
	for i, node := range nodes {
		go func() {
			select {
			case <-time.After(time.Duration(i) * headStart):
			case <-ctx.Done():
			}
			s, err := c.dial(ctx, node)
			attempts <- attempt{s, named(node.Name, err)}
		}()
	}
	for range nodes {
		a := <-attempts
		if a.err == nil && (chosen == nil || suits(a.s.status) > suits(chosen.status)) {
			if chosen, a.s = a.s, chosen; suits(chosen.status) == ideal {
				cancel()
			}
		}
		if err = errors.Join(err, a.err); a.s != nil {
			a.s.Close()
		}
	}
	if reason, ok := errors.AsType[revokedError](err); ok && chosen == nil {
		return nil, reason // once, and not among the failures of nodes that are down
	} else if chosen == nil {
		return nil, cmp.Or(err, errors.New("no other node is known"))
	}
	return chosen, nil
}

// connect reaches a node at its own address, or else through another.
func (c *cli) connect(ctx context.Context, node state.Node) (*session, error) {
	var direct error
	if node.NodeAPI != "" {
		s, err := c.dial(ctx, node)
		if direct = err; err == nil || revoked(err) {
			return s, err
		}
	}
	cluster, err := c.cluster()
	if err != nil {
		return nil, err
	}
	user, err := c.home.Admin()
	if err != nil {
		return nil, err
	}
	cluster.Drop(node.Name)
	carrier, err := c.best(ctx, cluster.Nodes, isMember)
	if err != nil {
		return nil, whyNotReached(direct, err)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := carrier.Through(node.Name, user, []byte(cluster.CAs))
	var s *session
	if err == nil {
		s, err = beginWithMember(ctx, conn, node)
	}
	if err != nil {
		carrier.Close()
		return nil, whyNotReached(direct, err)
	}
	s.carrier = carrier
	c.learn(*cluster, s.status)
	return s, nil
}

// whyNotReached prefers the failure at the node's own address, unless the other way has shown the user to be revoked.
func whyNotReached(direct, carried error) error {
	if reason, ok := errors.AsType[revokedError](carried); ok {
		return reason
	}
	return cmp.Or(direct, carried)
}

// onNode calls use with the node of --node, or else the first.
func (c *cli) onNode(ctx context.Context, use func(context.Context, *session) error) error {
	if c.stray.address != "" {
		return c.onStray(ctx, use)
	}
	cluster, err := c.cluster()
	if err != nil {
		return err
	}
	node := cluster.Nodes[0]
	if c.node != "" {
		if node, err = c.find(ctx, strings.ToLower(c.node)); err != nil {
			return err
		}
	}
	return c.on(ctx, node, use)
}

// onController calls use with the node of --node, or else with any controller that works.
func (c *cli) onController(ctx context.Context, use func(context.Context, *session) error) error {
	if c.node != "" {
		return c.onNode(ctx, use)
	}
	cluster, err := c.cluster()
	if err != nil {
		return err
	}
	s, err := c.best(ctx, cluster.Nodes, serves)
	if err != nil {
		return err
	}
	defer s.Close()
	if !s.node.Forwarded() {
		_, _ = c.members(ctx, s) // only to know of others, for when this one fails
	}
	return named(s.node.Name, use(ctx, s))
}

// forCluster returns a CLI for the calls about the whole cluster that a command for one node makes.
func (c *cli) forCluster() *cli { return &cli{home: c.home, yes: c.yes} }

// onEach calls use with the node of --node, or else with every node, also after one fails.
func (c *cli) onEach(ctx context.Context, use func(context.Context, *session) error) error {
	nodes, err := c.targets(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for _, node := range nodes {
		errs = append(errs, c.on(ctx, node, use))
	}
	return errors.Join(errs...)
}

func (c *cli) on(ctx context.Context, node state.Node, use func(context.Context, *session) error) error {
	s, err := c.connect(ctx, node)
	if err == nil {
		defer s.Close()
		err = use(ctx, s)
	}
	return named(node.Name, err)
}

type answer struct {
	status *nodev1.StatusResponse
	err    error
}

// askAll asks several at once, so that dead nodes do not add up.
func (c *cli) askAll(ctx context.Context, nodes []state.Node) []answer {
	answers := make([]answer, len(nodes))
	var all errgroup.Group
	all.SetLimit(maxAtOnce)
	for i, node := range nodes {
		all.Go(func() error {
			answers[i].status, answers[i].err = c.ask(ctx, node)
			return nil
		})
	}
	_ = all.Wait() // each answer has its own error
	return answers
}
