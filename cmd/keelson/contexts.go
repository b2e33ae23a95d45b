package main

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/contexts"
	"github.com/keelson-os/keelson/cli/state"
)

const contextVariable = "KEELSON_CONTEXT"

// openHome finds the home of the context that --context names, or else the environment, or else of the current one.
func (g *globals) openHome() (err error) {
	g.top, err = state.Find()
	if err != nil {
		return err
	}
	g.context = strings.ToLower(cmp.Or(g.context, os.Getenv(contextVariable)))
	if g.context == "" {
		g.context, err = g.top.Current()
		if err != nil {
			return err
		}
	}
	g.home, err = g.top.Context(g.context)
	return err
}

func contextCommand(g *globals) *cobra.Command {
	list := newTable(tableSpec[contexts.Row]{
		Use:      "list",
		Short:    "List the contexts",
		Examples: []string{"keelson context list"},
		Header:   contexts.Header,
		Rows:     func(context.Context, []string) ([]contexts.Row, error) { return contexts.List(g.top, g.context) },
	})
	use := newCommand(spec{
		Use:      "use NAME",
		Short:    "Make a context the current one",
		Examples: []string{"keelson context use lab"},
		Run:      func(_ context.Context, args []string) error { return contexts.Use(g.top, strings.ToLower(args[0])) },
	})
	use.ValidArgsFunction = g.completeContexts
	remove := newCommand(spec{
		Use:      "delete NAME",
		Short:    "Delete a context, with the keys to its cluster",
		Examples: []string{"keelson context delete lab"},
		Run: func(ctx context.Context, args []string) error {
			return contexts.Delete(ctx, g.top, g.ui(), strings.ToLower(args[0]))
		},
	})
	remove.ValidArgsFunction = g.completeContexts
	group := spec{
		Use:      "context",
		Short:    "Switch between clusters, each with keys of its own",
		Long:     "A context is made by the first command that stores something in it.",
		Examples: []string{"keelson --context lab up", "keelson context use lab"},
	}
	return newGroup(group, list, use, remove)
}
