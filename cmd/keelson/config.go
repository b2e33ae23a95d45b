package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// readConfig returns an empty configuration if path is empty.
func readConfig(path string) (*config.File, error) {
	if path == "" {
		return &config.File{}, nil
	}
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return config.Parse(path, data)
}

func printConfig(f *config.File, output string) error {
	if output == "json" {
		return printJSON(f.Documents())
	}
	text, err := f.YAML()
	if err != nil {
		return err
	}
	return printFile(string(text))
}

func (c *cli) config() *cobra.Command {
	schema := command("schema", "Print the JSON Schema, for editors", func(context.Context, []string) error {
		_, err := os.Stdout.Write(config.Schema())
		return err
	})
	history := report("history", "List the revisions that are kept", "REVISION TIME STATE REMARK", c.listRevisions)
	return group(
		&cobra.Command{Use: "config", Short: "Check, show and change the cluster's configuration"},
		checkConfig(),
		c.getConfig(),
		c.applyConfig(),
		history,
		c.rollBackConfig(),
		schema,
	)
}

func checkConfig() *cobra.Command {
	var output *format
	cmd := command(
		"check FILE",
		"Report every fault of a file, with no cluster; with -o, print it with its defaults",
		func(_ context.Context, args []string) error {
			if args[0] == "" {
				return errors.New("the file's name is empty")
			}
			f, err := readConfig(args[0])
			if err != nil {
				return err
			} else if output.chosen == "none" {
				progress(args[0] + " is valid")
				return nil
			}
			f.SetDefaults()
			f.MapSecrets(func(config.Secret) config.Secret { return "(hidden)" })
			return printConfig(f, output.chosen)
		},
	)
	output = formatFlag(cmd, "none", "yaml", "json")
	return cmd
}

func (c *cli) getConfig() *cobra.Command {
	var output *format
	var request nodev1.GetConfigRequest
	cmd := command(
		"get",
		"Print the configuration, with marks in place of its secrets",
		func(ctx context.Context, _ []string) error {
			return c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
				reply, err := s.Cluster().GetConfig(ctx, &request)
				if err != nil {
					return err
				} else if output.chosen == "yaml" {
					return printFile(fmt.Sprintf("# revision %d\n%s", reply.GetRevision(), reply.GetText()))
				}
				f, err := config.ParseStored("the cluster's configuration", []byte(reply.GetText()))
				if err != nil {
					return err
				}
				return printConfig(f, output.chosen)
			}))
		},
	)
	output = formatFlag(cmd, "yaml", "json")
	cmd.Flags().Int64Var(&request.Revision, "revision", 0, "print this one, not the one in force")
	return cmd
}

type revisionRow struct {
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
	// State is rolling-out, undoing, applied or undone.
	State    string   `json:"state"`
	InForce  bool     `json:"inForce"`
	Cause    string   `json:"cause"`
	WaitsFor []string `json:"waitsFor"`
	Missed   int32    `json:"missed"`
}

func (r revisionRow) remark() string {
	var parts []string
	if r.InForce {
		parts = append(parts, "in force")
	}
	if r.Cause != "" {
		parts = append(parts, r.Cause)
	}
	if len(r.WaitsFor) > 0 {
		parts = append(parts, fmt.Sprintf("waiting for %.200s", strings.Join(r.WaitsFor, ", ")))
	}
	if r.Missed > 0 {
		parts = append(parts, fmt.Sprintf("nodes that were out of touch, and take it on their return: %d", r.Missed))
	}
	return strings.Join(parts, "; ")
}

func (r revisionRow) cells() []string {
	return []string{strconv.FormatInt(r.Revision, 10), r.Time.Format(time.RFC3339), r.State, r.remark()}
}

func (c *cli) listRevisions(ctx context.Context, _ []string) (rows []revisionRow, err error) {
	err = c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
		rows, err = revisions(ctx, s)
		return err
	}))
	return rows, err
}

func revisions(ctx context.Context, s *session) (rows []revisionRow, err error) {
	reply, err := s.Cluster().ListRevisions(ctx, &nodev1.ListRevisionsRequest{})
	for _, r := range reply.GetRevisions() {
		rows = append(
			rows,
			revisionRow{
				r.GetNumber(),
				r.GetTime().AsTime(),
				r.GetState(),
				r.GetInForce(),
				r.GetCause(),
				orEmpty(r.GetWaitsFor()),
				r.GetMissed(),
			},
		)
	}
	return rows, err
}
