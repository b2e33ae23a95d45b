package conn

import (
	"context"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

// Members returns the member list of the node that OnController picks.
func (c Cluster) Members(ctx context.Context) ([]*nodev1.Member, error) {
	return Call(ctx, c, c.MembersKnownTo)
}

// Member returns the named member, whichever node is selected. If there is none, the error wraps [ErrNoMember].
func (c Cluster) Member(ctx context.Context, name string) (*nodev1.Member, error) {
	members, err := c.Whole().Members(ctx)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, m := range members {
		if m.GetName() == name {
			return m, nil
		}
		names = append(names, m.GetName())
	}
	return nil, noSuchNode(name, names)
}

// MembersKnownTo returns one node's member list, and notes in the home where the controllers are.
func (c Cluster) MembersKnownTo(ctx context.Context, s *Session) ([]*nodev1.Member, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	reply, err := s.ListNodes(ctx, &nodev1.ListNodesRequest{})
	if err != nil {
		return nil, err
	}
	// If the node was not reached on its own network, the addresses that it knows may be out of this host's reach.
	if !s.Node.Forwarded() && s.carrier == nil {
		c.learnAddresses(s, reply.GetMembers())
	}
	return reply.GetMembers(), nil
}

// learnAddresses takes the home's lock only if an address has changed. If it fails, the next command does it.
func (c Cluster) learnAddresses(source *Session, members []*nodev1.Member) {
	cluster, err := c.State()
	if err != nil {
		return
	}
	learn := func(cluster *state.Cluster) (changed bool) {
		if source.reach != state.Inside {
			return cluster.LearnOutside(members)
		}
		return cluster.Learn(source.Node.Name, members)
	}
	if changed := learn(cluster); changed {
		_ = c.Home.Edit(func(cluster *state.Cluster) { learn(cluster) })
	}
}

// IsConnected reports whether a member is connected to the node that listed it, and is not leaving the cluster.
func IsConnected(m *nodev1.Member) bool { return m.GetConnected() && !m.GetLeaving() }
