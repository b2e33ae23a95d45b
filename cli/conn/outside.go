package conn

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/cli/state"
)

const (
	// endpointTries is how many connections to the endpoint may be made in search of a suitable controller.
	endpointTries = 6
	// directHeadStart is how long a node's address is tried alone, where a cloud's firewall may drop the packets.
	directHeadStart = 2 * time.Second
)

var errBeforeRestore = errors.New("it leads to the cluster as that was before a restore or a recovery; " +
	"point the load balancer at the present controllers")

// dialEndpoint connects to the most suitable controller that a few connections to the endpoint lead to.
func (c Cluster) dialEndpoint(
	ctx context.Context, cluster state.Cluster, rate func(*Session) fitness,
) (*Session, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	user, err := c.Home.Admin()
	if err != nil {
		return nil, err
	}
	var best *Session
	var failure error
	for range endpointTries {
		conn, err := client.New(cluster.Endpoint.NodeAPI, user, []byte(cluster.CAs))
		if err != nil {
			return nil, err
		}
		s, err := c.beginWithMember(ctx, conn, cluster.Endpoint, cluster)
		switch {
		case err != nil && (failure == nil || IsRevoked(err)):
			failure = err
		case err != nil:
		case best != nil && rate(s) <= rate(best):
			s.Close()
		default:
			best.Close()
			best = s
		}
		if ctx.Err() != nil || IsRevoked(err) || best != nil && rate(best) == ideal {
			break
		}
	}
	if best == nil {
		return nil, failure
	}
	best.Node.Name = best.LastStatus.GetName()
	best.reach = state.Translated
	return best, nil
}

// race tries a node's address, and soon a tunnel as well. It returns the first session, or else both errors.
func (c Cluster) race(ctx context.Context, node state.Node) (s *Session, directErr, tunnelErr error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	direct := make(chan attempt, 1)
	go func() {
		s, err := c.Dial(ctx, node)
		direct <- attempt{session: s, err: err}
		if err == nil || IsRevoked(err) {
			cancel()
		}
	}()
	var first attempt
	select {
	case first = <-direct:
		if first.err == nil || IsRevoked(first.err) {
			return first.session, first.err, nil
		}
		s, tunnelErr = c.tunnel(ctx, node)
		return s, first.err, tunnelErr
	case <-time.After(directHeadStart):
	}
	s, tunnelErr = c.tunnel(ctx, node)
	if tunnelErr == nil {
		cancel()
	}
	first = <-direct
	if first.err == nil {
		s.Close()
		return first.session, nil, nil
	}
	return s, first.err, tunnelErr
}

// Reach returns the kind of address at which the session's node has answered.
func (s *Session) Reach() state.Reach { return s.reach }

// noteReach works out the kind of the session's address. Through a tunnel or a forwarded port, this host may be
// anywhere, and then it returns false.
func (s *Session) noteReach() bool {
	remote, direct := s.remote.(*net.TCPAddr)
	if !direct || s.Node.Forwarded() {
		return false
	}
	address := remote.AddrPort().Addr()
	if dialled, err := netip.ParseAddrPort(s.Node.NodeAPI); err == nil { // the remote one may be a proxy's
		address = dialled.Addr()
	}
	s.reach = state.ReachAt(address.Unmap(), s.LastStatus)
	return true
}

// noteAnswer keeps the home's endpoint, and the kind of a member's address, up to date.
func (c Cluster) noteAnswer(cluster state.Cluster, s *Session) {
	if !s.noteReach() || s.outsider {
		return
	}
	cluster.Nodes = slices.Clone(cluster.Nodes) // the caller's
	if changed := cluster.NoteAnswer(s.Node, s.reach, s.LastStatus); changed {
		// If this fails, the next command does it.
		_ = c.Home.Edit(func(cluster *state.Cluster) { cluster.NoteAnswer(s.Node, s.reach, s.LastStatus) })
	}
}
