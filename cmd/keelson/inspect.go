package main

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/inspect"
	"github.com/keelson-os/keelson/cli/ui"
)

func inspectCommand(g *globals) *cobra.Command {
	commands := []*cobra.Command{inspectFileCommand(g)}
	for _, view := range inspect.Views() {
		commands = append(commands, newTable(viewSpec(g, view)))
	}
	group := spec{
		Use:      "inspect",
		Short:    "Look at a node's machine, and change nothing",
		Examples: []string{"keelson inspect processes --node worker-1"},
	}
	return newGroup(group, commands...)
}

func inspectFileCommand(g *globals) *cobra.Command {
	return newCommand(spec{
		Use:      "file PATH",
		Short:    "Print a file that any user of the node could read",
		Examples: []string{"keelson inspect file /proc/meminfo"},
		Run: func(ctx context.Context, args []string) error {
			out := ui.Guard(os.Stdout)
			defer out.Close()
			return g.conn().OnNode(ctx, func(ctx context.Context, s *conn.Session) error {
				return inspect.CopyFile(ctx, out, s, args[0])
			})
		},
	})
}

func viewSpec(g *globals, view inspect.View) tableSpec[inspect.Row] {
	t := tableSpec[inspect.Row]{
		Use:      view.Name(),
		Short:    "List a node's " + view.Name(),
		Examples: []string{"keelson inspect " + view.Name() + " --node worker-1"},
		Header:   view.Header(),
		Rows: func(ctx context.Context, args []string) ([]inspect.Row, error) {
			return view.List(ctx, g.conn(), strings.Join(args, ""))
		},
	}
	if view.TakesPath() {
		t.Use += " PATH"
		t.Short = "List a directory on a node"
		t.Examples = []string{"keelson inspect " + view.Name() + " /var/log/pods"}
	}
	return t
}
