package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

func (c *cli) keys() *cobra.Command {
	rotate := group(&cobra.Command{Use: "rotate", Short: "Replace one of the owner's keys"},
		c.rotateImageKey(), c.rotateRecoveryKey())
	return group(&cobra.Command{Use: "keys", Short: "Replace the image key or the recovery key"}, rotate)
}

// surveyKeys returns every node, with the status of those that answer, and that of a controller.
// It refuses a cluster with a node that would take no notice of new keys.
func (c *cli) surveyKeys(ctx context.Context) (all fleet, controller *nodev1.StatusResponse, err error) {
	if c.node != "" {
		return nil, nil, errors.New("a key is the whole cluster's, so this takes no --node")
	}
	err = c.onController(ctx, func(_ context.Context, s *session) error {
		controller = s.status
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	members, err := c.listNodes(ctx, nil)
	if err != nil {
		return nil, nil, err
	}
	cluster, err := c.cluster()
	if err != nil {
		return nil, nil, err
	}
	var nodes []state.Node
	for _, m := range members {
		nodes = append(nodes, cluster.Node(m.Name))
	}
	for i, a := range c.askAll(ctx, nodes) {
		if a.status.GetName() != "" && a.status.GetOwnerKeys() == nil {
			return nil, nil, fmt.Errorf(`%s runs a release whose keys cannot be replaced; run "keelson upgrade" first`,
				nodes[i].Name)
		}
		all = append(all, fleetMember{nodes[i], a.status})
	}
	return all.ordered(), controller, nil
}

func announceResumed(began time.Time) {
	progress(
		"This goes on with the rotation that began at " + began.UTC().
			Format(time.RFC3339) +
			", and makes no further key.",
	)
}

// checkResumed fails a run that has only finished an earlier rotation, if its user is likely to have meant a new one.
// The key of that rotation may be the one that is stolen. began is zero for a run that has resumed nothing.
func checkResumed(began time.Time, meantNew bool) error {
	if began.IsZero() || !meantNew && time.Since(began) < 24*time.Hour {
		return nil
	}
	return fmt.Errorf(
		"the key is still the one from %s; to replace that too, run this again",
		began.UTC().Format(time.RFC3339),
	)
}
