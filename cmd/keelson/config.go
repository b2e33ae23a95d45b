package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/addonsource"
	"github.com/keelson-os/keelson/cli/configchange"
	"github.com/keelson-os/keelson/cli/ui"
)

func configCommand(g *globals) *cobra.Command {
	schema := newCommand(spec{
		Use:      "schema",
		Short:    "Print the JSON Schema, for editors",
		Examples: []string{"keelson config schema > keelson.schema.json"},
		Run: func(context.Context, []string) error {
			_, err := os.Stdout.Write(config.Schema())
			return err
		},
	})
	history := newTable(tableSpec[configchange.Revision]{
		Use:      "history",
		Short:    "List the revisions that are kept",
		Examples: []string{"keelson config history"},
		Header:   configchange.HistoryHeader,
		Rows: func(ctx context.Context, _ []string) ([]configchange.Revision, error) {
			return configchange.History(ctx, g.conn())
		},
	})
	group := spec{
		Use:      "config",
		Short:    "Check, show and change the cluster's configuration",
		Examples: []string{"keelson config get > cluster.yaml", "keelson config apply cluster.yaml"},
	}
	return newGroup(group,
		checkConfigCommand(g), getConfigCommand(g), applyConfigCommand(g), rollBackConfigCommand(g), history, schema)
}

func checkConfigCommand(g *globals) *cobra.Command {
	var output *format
	cmd := newCommand(spec{
		Use:      "check FILE",
		Short:    "Report every fault of a file, with no cluster; with -o, print it with its defaults",
		Long:     "It reads the add-ons' files, and renders their charts as for a new cluster. It may download those.",
		Examples: []string{"keelson config check cluster.yaml", "keelson config check cluster.yaml -o json"},
		Run: func(ctx context.Context, args []string) error {
			if args[0] == "" {
				return errors.New("the file's name is empty")
			}
			file, err := addonsource.Load(ctx, addonsource.Options{Path: args[0], UI: g.ui(), OnlyCheck: true})
			if err != nil {
				return err
			}
			if output.chosen == "none" {
				g.ui().Progress(args[0] + " is valid")
				return nil
			}
			file.SetDefaults()
			file.MapSecrets(func(config.Secret) config.Secret { return "(hidden)" })
			return printConfig(file, output.chosen)
		},
	})
	output = formatFlag(cmd, "none", "yaml", "json")
	return cmd
}

func printConfig(file *config.File, output string) error {
	if output == "json" {
		return ui.WriteJSON(os.Stdout, file.Documents())
	}
	text, err := file.YAML()
	if err != nil {
		return err
	}
	return ui.WriteFile(os.Stdout, string(text))
}

func getConfigCommand(g *globals) *cobra.Command {
	var output *format
	var revision int64
	cmd := newCommand(spec{
		Use:      "get",
		Short:    "Print the configuration, with placeholders for its secrets",
		Long:     "The output can be edited and applied again. A placeholder that is left as it is keeps its secret.",
		Examples: []string{"keelson config get > cluster.yaml", "keelson config get --revision 3"},
		Run: func(ctx context.Context, _ []string) error {
			reply, err := configchange.Get(ctx, g.conn(), revision)
			if err != nil {
				return err
			}
			if output.chosen == "yaml" {
				return ui.WriteFile(os.Stdout, fmt.Sprintf("# revision %d\n%s", reply.GetRevision(), reply.GetText()))
			}
			file, err := configchange.Parse(reply)
			if err != nil {
				return err
			}
			return printConfig(file, output.chosen)
		},
	})
	output = formatFlag(cmd, "yaml", "json")
	cmd.Flags().Int64Var(&revision, "revision", 0, "print this revision, not the one in force")
	return cmd
}

func applyConfigCommand(g *globals) *cobra.Command {
	o := configchange.Options{Output: os.Stdout}
	var sources addonsource.Options
	cmd := newCommand(spec{
		Use:   "apply FILE",
		Short: "Roll a configuration out, or undo it if a node cannot live with it",
		Long:  "It first shows the difference and what will restart, and asks if the change deletes anything.",
		Examples: []string{
			"keelson config apply cluster.yaml --dry-run",
			"# Refuse if somebody else has changed it since revision 4",
			"keelson config apply cluster.yaml --if-revision 4",
		},
		Run: func(ctx context.Context, args []string) error {
			sources.Path = args[0]
			return addonsource.Apply(ctx, g.conn(), sources, o)
		},
	})
	addChangeFlags(cmd, &o)
	cmd.Flags().StringSliceVar(&sources.Rerender, "rerender", nil,
		"render these add-ons' charts although they have not changed")
	cmd.Flags().StringSliceVar(&sources.Regenerate, "regenerate", nil,
		"have these add-ons' charts make their passwords and certificates anew")
	return cmd
}

func rollBackConfigCommand(g *globals) *cobra.Command {
	o := configchange.Options{Output: os.Stdout}
	var to int64
	cmd := newCommand(spec{
		Use:      "rollback",
		Short:    "Roll an earlier revision out again, as a new one",
		Examples: []string{"keelson config rollback", "keelson config rollback --to 2"},
		Run:      func(ctx context.Context, _ []string) error { return configchange.RollBack(ctx, g.conn(), to, o) },
	})
	addChangeFlags(cmd, &o)
	cmd.Flags().Int64Var(&to, "to", 0, "the revision (default: the one that was in force before)")
	return cmd
}

func addChangeFlags(cmd *cobra.Command, o *configchange.Options) {
	flags := cmd.Flags()
	flags.BoolVar(&o.DryRun, "dry-run", false, "only show the difference, and what it would restart or delete")
	flags.BoolVar(&o.NoWait, "no-wait", false,
		"return once the rollout has begun; a lone node then undoes a change of its network")
	flags.Int64Var(&o.IfRevision, "if-revision", 0, "refuse unless this is the revision in force")
}
