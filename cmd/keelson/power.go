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

func (c *cli) reboot() *cobra.Command {
	return c.powerCommand("reboot", "Stop a node's pods, restart it, and wait until it is ready", func(ctx context.Context, s *session) error {
		_, err := s.Reboot(ctx, &nodev1.RebootRequest{})
		return err
	}, func(ctx context.Context, s *session) error {
		return c.awaitReady(ctx, &watch{node: s.node, oldBoot: s.status.GetBootId(), timeout: stopTimeout + startTimeout})
	})
}

func (c *cli) shutdown() *cobra.Command {
	return c.powerCommand("shutdown", "Stop a node's pods, and turn it off", func(ctx context.Context, s *session) error {
		_, err := s.Shutdown(ctx, &nodev1.ShutdownRequest{})
		return err
	}, c.awaitOff)
}

func (c *cli) powerCommand(name, short string, request, await func(context.Context, *session) error) *cobra.Command {
	var noWait bool
	cmd := command(name, short, func(ctx context.Context, _ []string) error {
		if nodes, _ := c.nodes(); len(nodes) > 1 {
			return errors.New("say which node, with --node")
		}
		return c.onNode(ctx, func(ctx context.Context, s *session) error {
			if err := bounded(request)(ctx, s); err != nil {
				return err
			}
			if progress(s.node.Name + ": stopping its pods and services"); noWait {
				return nil
			}
			return await(ctx, s)
		})
	})
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return as soon as the node has the request")
	return cmd
}

// awaitOff waits for a local machine's QEMU to end, or else for the node API, which stops last.
func (c *cli) awaitOff(ctx context.Context, s *session) error {
	isOn := func() bool { _, err := c.ask(ctx, s.node); return err == nil }
	if _, machine, err := c.machine(s.node.Name); err == nil {
		isOn = func() bool { return machine.PID() != 0 }
	}
	for deadline := time.Now().Add(stopTimeout); isOn() && pause(ctx); {
		if time.Now().After(deadline) {
			return fmt.Errorf("it is still on after %s", brief(stopTimeout))
		}
	}
	if ctx.Err() == nil {
		progress(s.node.Name + ": off")
	}
	return ctx.Err()
}
