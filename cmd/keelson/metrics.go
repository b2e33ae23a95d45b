package main

import (
	"context"
	_ "embed" // for the rules
	"os"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/inspect"
	"github.com/keelson-os/keelson/cli/ui"
)

//go:embed alerts.yaml
var alerts string

func metricsCommand(g *globals) *cobra.Command {
	cmd := newCommand(spec{
		Use:      "metrics",
		Short:    "Print a node's metrics, as Prometheus reads them",
		Examples: []string{"keelson metrics --node worker-1"},
		Run: func(ctx context.Context, _ []string) error {
			out := ui.Guard(os.Stdout)
			defer out.Close()
			return g.conn().OnNode(ctx, func(ctx context.Context, s *conn.Session) error {
				return inspect.CopyMetrics(ctx, out, s)
			})
		},
	})
	rules := newCommand(spec{
		Use:      "rules",
		Short:    "Print alert rules for Prometheus",
		Examples: []string{"keelson metrics rules > keelson-rules.yaml"},
		Run: func(context.Context, []string) error {
			_, err := os.Stdout.WriteString(alerts)
			return err
		},
	})
	authority := newCommand(spec{
		Use:      "authority",
		Short:    "Print the CA certificates by which a scraper knows the nodes",
		Examples: []string{"keelson metrics authority > keelson-ca.pem"},
		Run: func(context.Context, []string) error {
			known, err := g.conn().State()
			if err != nil {
				return err
			}
			ui.WriteText(os.Stdout, known.CAs)
			return nil
		},
	})
	job := newCommand(spec{
		Use:      "job",
		Short:    "Print a scrape job for every node",
		Examples: []string{"keelson metrics job"},
		Run: func(ctx context.Context, _ []string) error {
			members, err := g.conn().Members(ctx)
			if err != nil {
				return err
			}
			ui.WriteText(os.Stdout, inspect.ScrapeJob(members))
			return nil
		},
	})
	cmd.AddCommand(rules, authority, job)
	return cmd
}
