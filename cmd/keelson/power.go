package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// stopTimeout is more than a node's own deadline for shutting down.
const stopTimeout = 10 * time.Minute

type powerOptions struct{ noWait, force, all bool }

// A powerAction is a request to a node, and the wait for its outcome.
type powerAction struct {
	request func(ctx context.Context, s *session, force bool) error
	await   func(context.Context, *session) error
}

// restart is the action of a reboot.
func (c *cli) restart() powerAction {
	return powerAction{func(ctx context.Context, s *session, force bool) error {
		_, err := s.Reboot(ctx, &nodev1.RebootRequest{Force: force})
		return err
	}, func(ctx context.Context, s *session) error {
		return c.awaitReady(
			ctx,
			&watch{node: s.node, oldBoot: s.status.GetBootId(), timeout: stopTimeout + startTimeout},
		)
	}}
}

func (c *cli) reboot() *cobra.Command {
	o := &powerOptions{}
	cmd := c.powerCommand("reboot", "Drain a node, restart it, and wait until it is ready", o, c.restart())
	cmd.Flags().BoolVar(&o.all, "all", false, "every node, each once the one before is ready")
	cmd.MarkFlagsMutuallyExclusive("all", "no-wait")
	return cmd
}

func (c *cli) shutdown() *cobra.Command {
	return c.powerCommand(
		"shutdown",
		"Drain a node, and turn it off",
		&powerOptions{},
		powerAction{func(ctx context.Context, s *session, force bool) error {
			_, err := s.Shutdown(ctx, &nodev1.ShutdownRequest{Force: force})
			return err
		}, c.awaitOff},
	)
}

func (c *cli) powerCommand(name, short string, o *powerOptions, action powerAction) *cobra.Command {
	cmd := command(name, short, func(ctx context.Context, _ []string) error {
		nodes, err := c.targets(ctx)
		switch {
		case err != nil:
			return err
		case o.all && c.node != "":
			return errors.New("give --all or --node, not both")
		case len(nodes) > 1 && !o.all:
			return errWhichNode
		}
		for i, node := range nodes {
			if err := c.on(
				ctx,
				node,
				func(ctx context.Context, s *session) error { return c.power(ctx, s, *o, action, i > 0) },
			); err != nil {
				return err
			}
		}
		return nil
	})
	cmd.Flags().BoolVar(&o.noWait, "no-wait", false, "return as soon as the node has the request")
	cmd.Flags().BoolVar(&o.force, "force", false, "do not drain it, and go ahead even if etcd loses its quorum")
	return cmd
}

// power waits a little for the quorum if another node has just been restarted, since the others may not have heard yet.
func (c *cli) power(ctx context.Context, s *session, o powerOptions, action powerAction, afterAnother bool) error {
	for tries := 20; afterAnother && s.status.GetNeededForQuorum() != "" && tries > 0 && pause(ctx); tries-- {
		if status, err := c.ask(ctx, s.node); err == nil {
			s.status = status
		}
	}
	if !o.force {
		if reason := s.status.GetNeededForQuorum(); reason != "" {
			return errors.New(reason + "; --force goes ahead anyway")
		}
		// A lone node's pods have nowhere to go, and one that is no member has none.
		if members, _ := c.members(ctx, s); len(members) > 1 {
			if err := c.drain(ctx, s.node.Name, forRestart, s.status.GetBootId()); err != nil {
				return fmt.Errorf("%w; --force goes ahead anyway", err)
			}
		}
	}
	if err := bounded(
		func(ctx context.Context, s *session) error { return action.request(ctx, s, o.force) },
	)(
		ctx,
		s,
	); err != nil {
		return err
	}
	if progress(s.node.Name + ": stopping its pods and services"); o.noWait {
		return nil
	}
	return action.await(ctx, s)
}

// awaitOff waits for a local machine's QEMU to end, or else for the node API, which stops last.
func (c *cli) awaitOff(ctx context.Context, s *session) error {
	var silence error
	isOn := func() bool {
		_, silence = c.ask(ctx, s.node)
		return silence == nil
	}
	if _, machine, err := c.machine(s.node.Name); err == nil {
		isOn = func() bool { return machine.PID() != 0 }
	}
	for deadline := time.Now().Add(stopTimeout); isOn() && pause(ctx); {
		if time.Now().After(deadline) {
			return fmt.Errorf("it is still on after %s", brief(stopTimeout))
		}
	}
	if revoked(silence) {
		return silence
	}
	if ctx.Err() == nil {
		progress(s.node.Name + ": off")
	}
	return ctx.Err()
}
