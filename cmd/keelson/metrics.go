package main

import (
	"context"
	_ "embed" // for the rules
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/layout"
)

//go:embed alerts.yaml
var alerts string

const scrapeJob = `scrape_configs:
  - job_name: keelson
    scheme: https
    authorization:
      credentials_file: keelson-token # holds the configuration's metrics.token
    tls_config:
      server_name: %s
      ca_file: keelson-ca.pem # from "keelson metrics authority"
    static_configs:
`

func copyMetrics(ctx context.Context, out io.Writer, s *session) error {
	stream, err := s.Host().Metrics(ctx, &nodev1.MetricsRequest{})
	return copyChunks(out, stream, err)
}

func (c *cli) metrics() *cobra.Command {
	cmd := command(
		"metrics",
		"Print a node's metrics, as Prometheus reads them",
		func(ctx context.Context, _ []string) error {
			out := guarded(os.Stdout)
			defer out.Close()
			return c.onNode(ctx, func(ctx context.Context, s *session) error { return copyMetrics(ctx, out, s) })
		},
	)
	cmd.AddCommand(
		command("rules", "Print alert rules for Prometheus", func(context.Context, []string) error {
			_, err := os.Stdout.WriteString(alerts)
			return err
		}),
		command(
			"authority",
			"Print the certificates by which a scraper knows the nodes",
			func(context.Context, []string) error {
				cluster, err := c.cluster()
				printText(cluster.CAs)
				return err
			},
		),
		command("job", "Print a scrape job for every node", func(ctx context.Context, _ []string) error {
			members, err := c.listNodes(ctx, nil)
			if err != nil {
				return err
			}
			var text strings.Builder
			fmt.Fprintf(&text, scrapeJob, client.ServerName)
			for _, m := range members {
				if m.Address != "" {
					fmt.Fprintf(
						&text,
						"      - {targets: [\"%s:%d\"], labels: {instance: %q}}\n",
						m.Address,
						layout.MetricsPort,
						m.Name,
					)
				}
			}
			printText(text.String())
			return nil
		}),
	)
	return cmd
}
