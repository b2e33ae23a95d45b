package rotate

import (
	"context"
	"errors"
	"fmt"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/power"
	"github.com/keelson-os/keelson/cli/ui"
)

// staleAfter is the age from which a user has probably forgotten an unfinished rotation.
const staleAfter = 24 * time.Hour

// A survey is what the cluster says of the owner's keys.
type survey struct {
	// nodes has every member, in the order of a rolling restart. One that does not answer has no status.
	nodes      []conn.Answer
	controller *nodev1.StatusResponse
}

// surveyKeys asks every member. It refuses a cluster with a node that would take no notice of new keys.
func surveyKeys(ctx context.Context, cluster conn.Cluster) (survey, error) {
	if cluster.Node != "" {
		return survey{}, errors.New("a key is the whole cluster's, so this takes no --node")
	}
	controller, err := cluster.ControllerStatus(ctx)
	if err != nil {
		return survey{}, err
	}
	members, err := cluster.Members(ctx)
	if err != nil {
		return survey{}, err
	}
	nodes, err := cluster.NodesOf(members, func(*nodev1.Member) bool { return true })
	if err != nil {
		return survey{}, err
	}
	answers := cluster.StatusOfAll(ctx, nodes)
	for _, a := range answers {
		if a.Status.GetName() != "" && a.Status.GetOwnerKeys() == nil {
			return survey{}, fmt.Errorf(
				`%s runs a release whose keys cannot be replaced; run "keelson upgrade" first`, a.Node.Name)
		}
	}
	power.SortForRestart(answers)
	return survey{nodes: answers, controller: controller}, nil
}

func announceResumed(u ui.UI, began time.Time) {
	when := began.UTC().Format(time.RFC3339)
	u.Progress("This goes on with the rotation that began at " + when + ", and makes no further key.")
}

// checkResumed fails a run that has only finished an earlier rotation, if its user is likely to have meant a new one.
// The key of that rotation may be the one that is stolen. began is zero for a run that has resumed nothing.
func checkResumed(began time.Time, meantNew bool) error {
	if began.IsZero() {
		return nil
	}
	if !meantNew && time.Since(began) < staleAfter {
		return nil
	}
	return fmt.Errorf("the key is still the one from %s; to replace that too, run this again",
		began.UTC().Format(time.RFC3339))
}
