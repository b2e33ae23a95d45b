package conn

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/cli/state"
)

// headStart is how long one node is tried alone, before the next is tried too.
const headStart = 250 * time.Millisecond

// A fitness is how suitable a node is for a purpose. The search ends at the first node that is ideal.
type fitness int

const (
	outside fitness = iota
	poor
	fair
	ideal
)

func fitnessAsMember(s *nodev1.StatusResponse) fitness {
	if len(s.GetRoles()) > 0 {
		return ideal
	}
	return poor
}

func fitnessAsController(s *nodev1.StatusResponse) fitness {
	switch {
	case s.GetServing():
		return ideal
	case slices.Contains(s.GetRoles(), config.Controller):
		return fair
	default:
		return poor
	}
}

// AnyMember connects to one of the nodes, and prefers one that has joined the cluster.
func (c Cluster) AnyMember(ctx context.Context, nodes []state.Node) (*Session, error) {
	return c.pick(ctx, nodes, fitnessAsMember)
}

// AnyController connects to one of the nodes. It prefers a controller that is part of a quorum, and then any other.
func (c Cluster) AnyController(ctx context.Context, nodes []state.Node) (*Session, error) {
	return c.pick(ctx, nodes, fitnessAsController)
}

type attempt struct {
	session *Session
	err     error
}

// pick connects to the most suitable of the nodes that answer.
func (c Cluster) pick(
	ctx context.Context, nodes []state.Node, rateStatus func(*nodev1.StatusResponse) fitness,
) (*Session, error) {
	rate := func(s *Session) fitness {
		if s.outsider {
			return outside
		}
		return rateStatus(s.LastStatus)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	attempts := make(chan attempt)
	for i, node := range nodes {
		go func() { attempts <- c.dialAfter(ctx, time.Duration(i)*headStart, node, rate) }()
	}
	var best *Session
	var failures error
	for range nodes {
		a := <-attempts
		if a.err != nil {
			failures = errors.Join(failures, a.err)
			continue
		}
		if best != nil && rate(a.session) <= rate(best) {
			a.session.Close()
			continue
		}
		best.Close()
		best = a.session
		if rate(best) == ideal {
			cancel()
		}
	}
	if best != nil {
		return best, nil
	}
	if revoked, ok := errors.AsType[RevokedError](failures); ok {
		return nil, revoked // once, and not among the failures of nodes that are down
	}
	return nil, cmp.Or(failures, errors.New("no other node is known"))
}

func (c Cluster) dialAfter(
	ctx context.Context, delay time.Duration, node state.Node, rate func(*Session) fitness,
) attempt {
	retry.Sleep(ctx, delay) // if ctx has ended, Dial fails at once
	if cluster, err := c.Home.Cluster(); err == nil && cluster.IsEndpoint(node) {
		s, err := c.dialEndpoint(ctx, cluster, rate)
		return attempt{session: s, err: Named("the endpoint "+node.NodeAPI, err)}
	}
	s, err := c.Dial(ctx, node)
	return attempt{session: s, err: Named(node.Name, err)}
}
