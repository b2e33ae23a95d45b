package conn

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

// On connects to a node and calls use. Like that of every On method, its error is [Named].
func (c Cluster) On(ctx context.Context, node state.Node, use Func) error {
	s, err := c.Connect(ctx, node)
	if err != nil {
		return Named(node.Name, err)
	}
	defer s.Close()
	return Named(node.Name, use(ctx, s))
}

// OnNode calls use with the selected node or stray, or else with the home's first node. A home that has only
// the endpoint uses a controller.
func (c Cluster) OnNode(ctx context.Context, use Func) error {
	if c.Stray.Address != "" {
		return c.OnStray(ctx, use)
	}
	cluster, err := c.State()
	if err != nil {
		return err
	}
	if c.Node == "" && len(cluster.Nodes) == 0 {
		return c.OnController(ctx, use)
	}
	if c.Node == "" {
		return c.On(ctx, cluster.Nodes[0], use)
	}
	node, err := c.selected(ctx)
	if err != nil {
		return err
	}
	return c.On(ctx, node, use)
}

// OnOneNode is like OnNode, but in a cluster of several nodes the user must have selected one.
func (c Cluster) OnOneNode(ctx context.Context, use Func) error {
	if c.Stray.Address == "" {
		if _, err := c.Target(ctx); err != nil {
			return err
		}
	}
	return c.OnNode(ctx, use)
}

// OnController calls use with the selected node, or else with any controller that works.
func (c Cluster) OnController(ctx context.Context, use Func) error {
	if c.Node != "" {
		return c.OnNode(ctx, use)
	}
	cluster, err := c.State()
	if err != nil {
		return err
	}
	s, err := c.AnyController(ctx, cluster.Entrances())
	if err != nil {
		return err
	}
	defer s.Close()
	if !s.Node.Forwarded() {
		_, _ = c.MembersKnownTo(ctx, s) // only to learn of other controllers, for when this one fails
	}
	return Named(s.Node.Name, use(ctx, s))
}

// OnEach calls use with the selected node, or else with every node in turn. It goes on after a failure.
func (c Cluster) OnEach(ctx context.Context, use Func) error {
	nodes, err := c.Targets(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for _, node := range nodes {
		errs = append(errs, c.On(ctx, node, use))
	}
	return errors.Join(errs...)
}

// Call makes one call within [CallTimeout], on the node that OnController picks, and returns its reply.
func Call[Reply any](
	ctx context.Context, c Cluster, call func(context.Context, *Session) (Reply, error),
) (reply Reply, err error) {
	err = c.OnController(ctx, Bounded(func(ctx context.Context, s *Session) (err error) {
		reply, err = call(ctx, s)
		return err
	}))
	return reply, err
}

// ControllerStatus returns the status of the node that OnController picks.
func (c Cluster) ControllerStatus(ctx context.Context) (*nodev1.StatusResponse, error) {
	return Call(ctx, c, func(_ context.Context, s *Session) (*nodev1.StatusResponse, error) {
		return s.LastStatus, nil
	})
}

// Status returns a node's status, over a new connection.
func (c Cluster) Status(ctx context.Context, node state.Node) (*nodev1.StatusResponse, error) {
	s, err := c.Connect(ctx, node)
	if err != nil {
		return nil, Plain(err)
	}
	return s.LastStatus, s.Close()
}

// An Answer is a node's status, or why there is none.
type Answer struct {
	Node   state.Node
	Status *nodev1.StatusResponse
	Err    error
}

// StatusOfAll asks several nodes at once, so that the timeouts of dead ones do not add up. It keeps their order.
func (c Cluster) StatusOfAll(ctx context.Context, nodes []state.Node) []Answer {
	answers := make([]Answer, len(nodes))
	AtOnce(nodes, func(i int, node state.Node) {
		status, err := c.Status(ctx, node)
		answers[i] = Answer{Node: node, Status: status, Err: err}
	})
	return answers
}

// AtOnce calls do for each node and its index, up to [MaxAtOnce] at a time, and waits for all.
func AtOnce(nodes []state.Node, do func(i int, node state.Node)) {
	var group errgroup.Group
	group.SetLimit(MaxAtOnce)
	for i, node := range nodes {
		group.Go(func() error {
			do(i, node)
			return nil
		})
	}
	_ = group.Wait() // no task returns an error
}
