// Package configchange reads and changes a cluster's configuration.
//
// A change takes two calls to a controller. The first is a dry run, which returns a plan: the difference, what will
// restart and what will be deleted. The second makes the change on the condition that the plan is still the same.
// The cluster then rolls the new revision out, or undoes it, whether or not the CLI is still watching.
package configchange

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
)

// Options are the flags that "config apply" and "config rollback" share.
type Options struct {
	// IfRevision, unless it is 0, must be the revision in force.
	IfRevision int64
	// DryRun only shows the plan.
	DryRun bool
	// NoWait returns once the rollout has begun.
	NoWait bool
	// Output gets the plan.
	Output io.Writer
}

// Apply rolls out the configuration in the text of the named file.
func Apply(ctx context.Context, cluster conn.Cluster, name string, text []byte, o Options) error {
	file, err := config.Parse(name, text)
	if err != nil {
		return err
	}
	if len(text) > config.MaxSize {
		return ApplyFile(ctx, cluster, name, file, o)
	}
	return apply(ctx, cluster, fileProposal{name: strings.ToValidUTF8(name, "?"), text: text, file: file}, file, o)
}

// ApplyFile is [Apply] for a configuration that has been read already. Each of its add-ons has a manifest.
func ApplyFile(ctx context.Context, cluster conn.Cluster, name string, file *config.File, o Options) error {
	p, err := proposalOf(strings.ToValidUTF8(name, "?"), file)
	if err != nil {
		return err
	}
	return apply(ctx, cluster, p, file, o)
}

func apply(ctx context.Context, cluster conn.Cluster, p proposal, file *config.File, o Options) error {
	rolledOut, err := change(ctx, cluster, p, o)
	if rolledOut && len(file.Cluster.Addons) > 0 {
		cluster.UI.Progress(`Its add-ons are applied next. "keelson status" shows whether each works.`)
	}
	return err
}

// RollBack rolls an earlier revision out as a new one. With 0 it takes the one that was in force before.
func RollBack(ctx context.Context, cluster conn.Cluster, to int64, o Options) error {
	_, err := change(ctx, cluster, rollbackProposal{to: to}, o)
	return err
}

// change reports whether it has seen a new revision come into force.
func change(ctx context.Context, cluster conn.Cluster, p proposal, o Options) (rolledOut bool, err error) {
	var result *nodev1.ConfigChange
	err = cluster.OnController(ctx, func(ctx context.Context, s *conn.Session) (err error) {
		result, err = agreeAndSend(ctx, s, cluster.UI, p, o)
		return err
	})
	switch {
	case err != nil:
		return false, err
	case result.GetDifference() == "":
		cluster.UI.Progress(fmt.Sprintf("Nothing differs from revision %d.", result.GetBaseRevision()))
		return false, nil
	case o.DryRun:
		return false, nil
	case o.NoWait:
		cluster.UI.Progress(fmt.Sprintf("Revision %d is rolling out.", result.GetRevision()))
		return false, nil
	}
	err = awaitRollout(ctx, cluster.Whole(), result)
	return err == nil, err
}

// agreeAndSend shows the plan of a change, asks if it deletes anything, and then makes just that change.
func agreeAndSend(ctx context.Context, s *conn.Session, u ui.UI, p proposal, o Options) (*nodev1.ConfigChange, error) {
	plan, err := makePlan(ctx, s, p, o.IfRevision)
	if err != nil || plan.GetDifference() == "" {
		return plan, err
	}
	writePlan(o.Output, plan)
	if o.DryRun {
		return plan, nil
	}
	if consequence := deletions(plan); consequence != "" {
		if err := u.Confirm(ctx, consequence); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, p.timeout())
	defer cancel()
	return p.send(ctx, s, terms{base: plan.GetBaseRevision(), agreedPlan: plan.GetPlan()})
}

func makePlan(ctx context.Context, s *conn.Session, p proposal, base int64) (*nodev1.ConfigChange, error) {
	ctx, cancel := context.WithTimeout(ctx, p.timeout())
	defer cancel()
	plan, err := p.send(ctx, s, terms{base: base, dryRun: true})
	if err != nil {
		return nil, err
	}
	if plan.GetDifference() != "" && plan.GetPlan() == "" {
		return plan, refuseUnplannedDrops(ctx, s, p, plan.GetBaseRevision())
	}
	return plan, nil
}
