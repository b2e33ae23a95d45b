package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/cli/localcluster/lifecycle"
	"github.com/keelson-os/keelson/cli/wait"
)

func vmCommand(g *globals) *cobra.Command {
	list := newTable(tableSpec[lifecycle.Row]{
		Use:      "list",
		Short:    "List the machines",
		Examples: []string{"keelson vm list"},
		Header:   lifecycle.Header,
		Rows:     func(context.Context, []string) ([]lifecycle.Row, error) { return lifecycle.List(g.home) },
	})
	start := newCommand(spec{
		Use:      "start NODE",
		Short:    "Turn a machine on, without waiting for it",
		Examples: []string{"keelson vm start worker-1"},
		Run: func(ctx context.Context, args []string) error {
			return lifecycle.StartMachine(ctx, g.home, g.ui(), args[0])
		},
	})
	cut := newCommand(spec{
		Use:      "cut NODE",
		Short:    "Pull a machine's plug",
		Examples: []string{"keelson vm cut worker-1"},
		Run: func(_ context.Context, args []string) error {
			m, err := lifecycle.Machine(g.home, args[0])
			if err != nil {
				return err
			}
			return m.Cut()
		},
	})
	remove := newCommand(spec{
		Use:      "delete NODE",
		Short:    "Delete a machine and its disk; the cluster is not told",
		Examples: []string{"keelson vm delete worker-1"},
		Run: func(ctx context.Context, args []string) error {
			return lifecycle.DeleteMachine(ctx, g.home, g.ui(), args[0])
		},
	})
	lan := newCommand(spec{
		Use:      "lan DIRECTORY",
		Short:    `Run the virtual network; "keelson up" starts this`,
		Examples: []string{"keelson vm lan ~/.config/keelson/local"},
		Run:      func(ctx context.Context, args []string) error { return lifecycle.ServeNetwork(ctx, args[0]) },
	})
	lan.Hidden = true
	group := spec{Use: "vm", Short: "Handle the local cluster's machines", Examples: []string{"keelson vm list"}}
	return newGroup(group, list, start, cut, remove, consoleCommand(g), lan)
}

func consoleCommand(g *globals) *cobra.Command {
	var follow bool
	cmd := newCommand(spec{
		Use:      "console NODE",
		Short:    "Print a machine's serial console since it was turned on",
		Examples: []string{"keelson vm console controller-1 -f"},
		Run: func(ctx context.Context, args []string) error {
			m, err := lifecycle.Machine(g.home, args[0])
			if err != nil {
				return err
			}
			console := m.Console()
			for range retry.Poll(ctx, wait.Interval) {
				for _, line := range console.Lines() {
					fmt.Println(line)
				}
				if !follow {
					break
				}
			}
			return nil
		},
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing new lines")
	return cmd
}
