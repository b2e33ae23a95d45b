package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keelson-os/keelson/cli/servicelist"
	"github.com/keelson-os/keelson/cli/ui"
)

func servicesCommand(g *globals) *cobra.Command {
	var output *format
	cmd := newCommand(spec{
		Use:   "services",
		Short: "Show a node's services by group, and why any of them does not work",
		Long: `A line below a service gives its reason code and the root cause, or what else the service reports.
With -o tree, each service is drawn under one that it needs. With -o dot, the output is for Graphviz.`,
		Examples: []string{"keelson services --node worker-1", "keelson services -o tree"},
		Run: func(ctx context.Context, _ []string) error {
			services, err := servicelist.List(ctx, g.conn())
			if err != nil {
				return err
			}
			return printServices(services, output.chosen)
		},
	})
	output = formatFlag(cmd, "table", "tree", "dot", "json")
	var force bool
	restart := newCommand(spec{
		Use:   "restart NAME",
		Short: "Restart a service, and those that need it",
		Long: "If that restarts etcd, it waits for any other controller that is restarting, and is refused if etcd\n" +
			"would lose its quorum because another is down.",
		Examples: []string{"keelson services restart containerd --node worker-1"},
		Run: func(ctx context.Context, args []string) error {
			return servicelist.Restart(ctx, g.conn(), args[0], force)
		},
	})
	restart.Flags().BoolVar(&force, "force", false, "go ahead at once, even if etcd loses its quorum")
	restart.ValidArgsFunction = g.completeServices
	cmd.AddCommand(restart)
	return cmd
}

func printServices(services []servicelist.Service, output string) error {
	switch output {
	case "json":
		return ui.WriteJSON(os.Stdout, services)
	case "tree":
		return servicelist.WriteTree(os.Stdout, services)
	case "dot":
		servicelist.WriteDOT(os.Stdout, services)
		return nil
	}
	width, _, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil {
		width = 0 // away from a terminal no line is wrapped, so that grep finds a whole cause
	}
	return servicelist.WriteGroups(os.Stdout, services, width)
}
