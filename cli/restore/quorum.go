package restore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/wait"
)

// A candidate is a controller, with its answer to whether it could go on alone. It has one of the last three fields.
type candidate struct {
	node state.Node
	// plan says what a recovery on this controller would do.
	plan *nodev1.RecoverQuorumResponse
	// unreachable is why it could not be asked.
	unreachable error
	// refusal is how the question failed, although the controller had just given its status.
	refusal error
}

// Quorum has one controller go on as the only member of etcd: the selected one, or else the one with the latest data.
//
// If the others still had a quorum, that would split the cluster in two. So every controller is asked first, since
// this host may reach a quorum that the survivor does not.
func Quorum(ctx context.Context, cluster conn.Cluster) error {
	candidates, err := askControllers(ctx, cluster)
	if err != nil {
		return err
	}
	survivor, err := chooseSurvivor(candidates, cluster.Node)
	if err != nil {
		return err
	}
	if err := confirmRecovery(ctx, cluster.UI, survivor); err != nil {
		return err
	}
	if _, err := requestRecovery(ctx, cluster, survivor.node, &nodev1.RecoverQuorumRequest{}); err != nil {
		return err
	}
	if err := wait.Ready(ctx, cluster, wait.Watch{Node: survivor.node, Timeout: wait.StartTimeout}); err != nil {
		return conn.Named(survivor.node.Name, err)
	}
	for _, other := range survivor.plan.GetUnseated() {
		cluster.UI.Progress(fmt.Sprintf(`If %s is gone for good, run "keelson nodes remove %[1]s".`, other))
	}
	return nil
}

func requestRecovery(
	ctx context.Context, cluster conn.Cluster, node state.Node, request *nodev1.RecoverQuorumRequest,
) (reply *nodev1.RecoverQuorumResponse, err error) {
	err = cluster.On(ctx, node, conn.Bounded(func(ctx context.Context, s *conn.Session) (err error) {
		reply, err = s.Recovery().RecoverQuorum(ctx, request)
		return err
	}))
	return reply, err
}

// askControllers makes a dry run on each controller that answers.
func askControllers(ctx context.Context, cluster conn.Cluster) ([]candidate, error) {
	nodes, err := cluster.Whole().Controllers(ctx)
	if err != nil {
		return nil, err
	}
	var candidates []candidate
	for _, a := range cluster.StatusOfAll(ctx, nodes) {
		c := candidate{node: a.Node, unreachable: conn.Named(a.Node.Name, a.Err)}
		if a.Err == nil {
			c.plan, c.refusal = requestRecovery(ctx, cluster, a.Node, &nodev1.RecoverQuorumRequest{DryRun: true})
		}
		candidates = append(candidates, c)
	}
	return candidates, nil
}

// chooseSurvivor returns the named controller, or with no name the one with the latest data.
func chooseSurvivor(candidates []candidate, name string) (candidate, error) {
	if err := checkQuorumIsLost(candidates); err != nil {
		return candidate{}, err
	}
	causes := []error{errors.New("no controller can go on; restore a backup")}
	if name != "" {
		causes = []error{fmt.Errorf("%s cannot go on alone", name)}
	}
	var chosen candidate
	for _, c := range candidates {
		switch {
		case c.plan == nil:
			causes = append(causes, c.unreachable, c.refusal)
		case strings.EqualFold(name, c.node.Name):
			chosen = c
		case name == "" && c.plan.GetRevision() > chosen.plan.GetRevision():
			chosen = c
		}
	}
	if chosen.plan == nil {
		return candidate{}, reason.CannotRecoverHere.Wrap(errors.Join(causes...))
	}
	return chosen, nil
}

// checkQuorumIsLost is the guard against a split cluster. It lets only one refusal pass: that with which a controller
// says that the trouble is its own. Any other may mean that the controller still has a quorum. That includes a refusal
// without a code, which is all that a node of the first release sends, and one with a code of a later release.
func checkQuorumIsLost(candidates []candidate) error {
	var unclear []error
	for _, c := range candidates {
		code := reason.Of(c.refusal)
		if code == reason.QuorumNotLost {
			return c.refusal
		}
		if c.refusal != nil && code != reason.CannotRecoverHere {
			unclear = append(unclear, c.refusal)
		}
	}
	if len(unclear) == 0 {
		return nil
	}
	return reason.RecoveryUnsafe.Wrap(fmt.Errorf("%w\nnothing was changed, since there may still be a quorum; "+
		"if you are sure that there is none, turn off the controllers named above and run this again",
		errors.Join(unclear...)))
}

func confirmRecovery(ctx context.Context, u ui.UI, survivor candidate) error {
	name := survivor.node.Name
	u.Progress(fmt.Sprintf("%s has etcd's data up to revision %d.", name, survivor.plan.GetRevision()))
	if others := strings.Join(survivor.plan.GetUnseated(), ", "); others != "" {
		u.Progress("Any later write is lost, even if it was acknowledged. If " + name +
			" was off or cut off before the others failed, that is all since then.")
		u.Progress("If " + others + " return, they keep their data as a backup and join again.")
		u.Progress("Should they be running now, out of reach, turn them off first.")
	}
	return u.Confirm(ctx, "has "+name+" go on as the only member of etcd")
}
