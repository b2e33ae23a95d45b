package provision

import (
	"cmp"
	"context"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/wait"
)

// settleAddress picks between the address at which a first node was adopted, and the static one that it moves to. The
// first stays if it is not on the node's network: it then goes on leading to the node, and the other is out of reach.
// Only the node can tell that, once it has started its cluster.
func settleAddress(ctx context.Context, cluster conn.Cluster, adopted, static state.Node) (state.Node, error) {
	if adopted == static {
		return static, nil
	}
	chosen := static
	var obstacle error
	err := wait.Within(ctx, wait.StartTimeout, func() (bool, error) {
		s, err := cluster.AnyMember(ctx, []state.Node{adopted, static})
		if obstacle = err; err != nil {
			return conn.IsRevoked(err), nil
		}
		defer s.Close()
		if s.Node == adopted && s.Reach() != state.Inside {
			chosen = adopted
		}
		// A node that has no name may never get one. The wait for it to be ready says why.
		return s.LastStatus.GetName() == "" || len(s.LastStatus.GetAddresses()) > 0, nil
	})
	if err != nil || chosen == static {
		return static, cmp.Or(obstacle, err)
	}
	return chosen, cluster.Home.Edit(func(c *state.Cluster) { c.Put(chosen) })
}
