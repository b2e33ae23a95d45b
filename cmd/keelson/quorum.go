package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

// A survivor is a controller that could go on alone.
type survivor struct {
	node state.Node
	*nodev1.RecoverQuorumResponse
}

func (c *cli) recoverQuorum() *cobra.Command {
	return command(
		"quorum",
		"Go on from a surviving controller, when too many others are gone for good",
		func(ctx context.Context, _ []string) error {
			chosen, err := c.findSurvivor(ctx)
			if err != nil {
				return err
			}
			name, others := chosen.node.Name, strings.Join(chosen.GetUnseated(), ", ")
			progress(fmt.Sprintf("%s has etcd's data up to revision %d.", name, chosen.GetRevision()))
			if others != "" {
				progress(
					"Any later write is lost, even if it was acknowledged. If " + name + " was off or cut off before the others failed, that is all since then.",
				)
				progress("If " + others + " return, they keep their data as a backup and join again.")
				progress("Should they be running now, out of reach, turn them off first.")
			}
			if err := c.confirm(ctx, "has "+name+" go on as the only member of etcd"); err != nil {
				return err
			}
			if err := c.on(ctx, chosen.node, bounded(func(ctx context.Context, s *session) error {
				_, err := s.Recovery().RecoverQuorum(ctx, &nodev1.RecoverQuorumRequest{})
				return err
			})); err != nil {
				return err
			}
			if err := c.awaitReady(ctx, &watch{node: chosen.node, timeout: startTimeout}); err != nil {
				return named(name, err)
			}
			for _, other := range chosen.GetUnseated() {
				progress(fmt.Sprintf(`If %s is gone for good, run "keelson nodes remove %[1]s".`, other))
			}
			return nil
		},
	)
}

// findSurvivor returns the one of --node, or else the one with the latest data. It asks all, since this host may reach a quorum that the survivor does not.
func (c *cli) findSurvivor(ctx context.Context) (chosen survivor, err error) {
	nodes, err := c.forCluster().controllers(ctx)
	if err != nil {
		return chosen, err
	}
	causes := []error{errors.New("no controller can go on; restore a backup")}
	if c.node != "" {
		causes[0] = fmt.Errorf("%s cannot go on alone", c.node)
	}
	for i, a := range c.askAll(ctx, nodes) {
		if a.err != nil {
			causes = append(causes, named(nodes[i].Name, a.err))
			continue
		}
		var reply *nodev1.RecoverQuorumResponse
		err := c.on(ctx, nodes[i], bounded(func(ctx context.Context, s *session) (err error) {
			reply, err = s.Recovery().RecoverQuorum(ctx, &nodev1.RecoverQuorumRequest{DryRun: true})
			return err
		}))
		switch {
		case err != nil && strings.Contains(err.Error(), "the quorum is not lost"):
			return chosen, err
		case err != nil:
			causes = append(causes, err)
		case strings.EqualFold(c.node, nodes[i].Name), c.node == "" && reply.GetRevision() > chosen.GetRevision():
			chosen = survivor{nodes[i], reply}
		}
	}
	if chosen.node.Name == "" {
		return chosen, errors.Join(causes...)
	}
	return chosen, nil
}
