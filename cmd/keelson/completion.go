package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/servicelist"
	"github.com/keelson-os/keelson/cli/support"
)

// completionTimeout is short, since a shell is waiting.
const completionTimeout = 2 * time.Second

// complete offers names to a shell. It opens the home itself, since cobra runs no hooks for a completion.
func (g *globals) complete(
	cmd *cobra.Command, names func(context.Context) []string,
) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	if err := g.openHome(); err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var safe []string
	for _, name := range names(ctx) {
		safe = append(safe, support.SafeName(name))
	}
	return safe, cobra.ShellCompDirectiveNoFileComp
}

func (g *globals) completeContexts(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return g.complete(cmd, func(context.Context) []string { return g.top.Contexts() })
}

func (g *globals) completeNodes(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return g.complete(cmd, func(ctx context.Context) (names []string) {
		nodes, _ := g.conn().Whole().Targets(ctx) // a failure offers nothing
		for _, node := range nodes {
			names = append(names, node.Name)
		}
		return names
	})
}

func (g *globals) completeServices(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return g.complete(cmd, func(ctx context.Context) (names []string) {
		services, _ := servicelist.List(ctx, g.conn()) // a failure offers nothing
		for _, service := range services {
			names = append(names, service.Name)
		}
		return names
	})
}
