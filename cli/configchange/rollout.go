package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

// lookTimeout is short, since a node whose network changes may stop answering at any moment.
const lookTimeout = 8 * time.Second

type changeOptions struct {
	base           int64
	dryRun, noWait bool
}

func (o *changeOptions) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "only show the difference, and what it would restart or delete")
	cmd.Flags().
		BoolVar(&o.noWait, "no-wait", false, "return once the rollout has begun; a lone node then undoes a change of its network")
	cmd.Flags().Int64Var(&o.base, "if-revision", 0, "refuse unless this is the revision in force")
}

func (c *cli) applyConfig() *cobra.Command {
	var o changeOptions
	const short = "Roll a configuration out, or undo it if a node cannot live with it"
	cmd := command("apply FILE", short, func(ctx context.Context, args []string) error {
		text, err := readFile(args[0])
		if err != nil {
			return err
		}
		f, err := config.Parse(args[0], text)
		if err != nil {
			return err
		}
		return c.change(ctx, o, fileProposal{strings.ToValidUTF8(args[0], "?"), text, f})
	})
	o.addFlags(cmd)
	return cmd
}

func (c *cli) rollBackConfig() *cobra.Command {
	var o changeOptions
	var to int64
	const short = "Roll an earlier revision out again, as a new one"
	cmd := command("rollback", short, func(ctx context.Context, _ []string) error {
		return c.change(ctx, o, rollbackProposal{to})
	})
	o.addFlags(cmd)
	cmd.Flags().Int64Var(&to, "to", 0, "the revision (default: the one that was in force before)")
	return cmd
}

// agreeAndSend shows the plan of a change, asks if it deletes anything, and then makes just that change.
func (c *cli) agreeAndSend(ctx context.Context, s *session, o changeOptions, p proposal) (*nodev1.ConfigChange, error) {
	planning, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	plan, err := p.send(planning, s, terms{base: o.base, dryRun: true})
	if err != nil || plan.GetDifference() == "" {
		return plan, err
	}
	if plan.GetPlan() == "" {
		if err := refuseUnplannedDrops(planning, s, p, plan.GetBaseRevision()); err != nil {
			return nil, err
		}
	}
	printPlan(plan)
	if o.dryRun {
		return plan, nil
	}
	if consequence := deletions(plan); consequence != "" {
		if err := c.confirm(ctx, consequence); err != nil {
			return nil, err
		}
	}
	sending, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return p.send(sending, s, terms{base: plan.GetBaseRevision(), agreedPlan: plan.GetPlan()})
}

func (c *cli) change(ctx context.Context, o changeOptions, p proposal) error {
	var change *nodev1.ConfigChange
	err := c.onController(ctx, func(ctx context.Context, s *session) (err error) {
		change, err = c.agreeAndSend(ctx, s, o, p)
		return err
	})
	switch {
	case err != nil:
		return err
	case change.GetDifference() == "":
		progress(fmt.Sprintf("Nothing differs from revision %d.", change.GetBaseRevision()))
	case o.dryRun:
	case o.noWait:
		progress(fmt.Sprintf("Revision %d is rolling out.", change.GetRevision()))
	default:
		if err := c.forCluster().follow(ctx, change); err != nil {
			return err
		}
		if file, ok := p.(fileProposal); ok && len(file.file.Cluster.Addons) > 0 {
			progress(`Its add-ons are applied next. "keelson status" shows whether each works.`)
		}
	}
	return nil
}

// follow waits for the end of a rollout, which goes on without it.
func (c *cli) follow(ctx context.Context, change *nodev1.ConfigChange) error {
	var seeking sync.WaitGroup
	defer seeking.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, e := range change.GetEffects() {
		if slices.Contains(e.GetServices(), "network") {
			seeking.Go(func() { c.seek(ctx, e, change.GetRevision()) })
		}
	}
	var s *session
	defer func() { s.hangUp() }()
	for said, heard := "", time.Now(); ctx.Err() == nil; pause(ctx) {
		rows, err := c.lookAtHistory(ctx, &s)
		i := slices.IndexFunc(rows, func(r revisionRow) bool { return r.Revision == change.GetRevision() })
		text := "waiting for a controller to answer"
		switch {
		case revoked(err):
			return err
		case i < 0 && time.Since(heard) > startTimeout:
			return fmt.Errorf(
				`no controller has answered for %s; see "keelson config history" later: %w`,
				brief(startTimeout),
				cmp.Or(plain(err), errors.New("the revision is gone")),
			)
		case i < 0:
		case rows[i].State == "undone":
			return fmt.Errorf(
				"revision %d was undone, and %d is in force: %s",
				change.GetRevision(),
				change.GetBaseRevision(),
				rows[i].Cause,
			)
		default:
			text, heard = strings.TrimSuffix(rows[i].State+": "+rows[i].remark(), ": "), time.Now()
		}
		if text != said {
			said = text
			progress(fmt.Sprintf("revision %d: %s", change.GetRevision(), text))
		}
		if i >= 0 && rows[i].State == "applied" {
			return nil
		}
	}
	return ctx.Err()
}

// lookAtHistory keeps one connection, for as long as that works.
func (c *cli) lookAtHistory(ctx context.Context, s **session) (rows []revisionRow, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	if *s == nil {
		cluster, err := c.cluster()
		if err != nil {
			return nil, err
		}
		if *s, err = c.best(ctx, cluster.Nodes, serves); err != nil {
			return nil, err
		}
	}
	if rows, err = revisions(ctx, *s); err != nil {
		(*s).hangUp()
		*s = nil
	}
	return rows, err
}

// seek looks for a node whose network changes, at its known address and its new ones, each time on a new
// connection. It notes where the node turns out to be, and tells one that has no peers that it was reached.
func (c *cli) seek(ctx context.Context, e *nodev1.ConfigEffect, revision int64) {
	cluster, err := c.cluster()
	if err != nil || cluster.Node(e.GetNode()).NodeAPI == "" {
		return // it is reached through others, and so has peers
	}
	first := cluster.Node(e.GetNode())
	places := []state.Node{first}
	for _, address := range e.GetAddresses() {
		if !first.Forwarded() {
			places = append(places, first.At(address))
		}
	}
	for at := first; pause(ctx); {
		attempt, cancel := context.WithTimeout(ctx, lookTimeout)
		s, err := c.best(attempt, places, isMember)
		if err == nil && s.node != at && c.home.Edit(func(cluster *state.Cluster) { cluster.Put(s.node) }) == nil {
			at = s.node
			progress(at.Name + " answers at " + at.NodeAPI)
		}
		if err == nil && s.status.GetAwaitsConfirmation() == revision {
			_, _ = s.ConfirmConfig(
				attempt,
				&nodev1.ConfirmConfigRequest{Revision: revision},
			) // or else at the next look
		}
		cancel()
		s.hangUp()
	}
}
