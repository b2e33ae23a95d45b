package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/cli/support"
	"github.com/keelson-os/keelson/cli/ui"
)

func supportCommand(g *globals) *cobra.Command {
	var path string
	cmd := newCommand(spec{
		Use:      "support",
		Short:    "Write one archive of every node's state and logs, with no secret in it",
		Long:     "What cannot be collected is listed in the archive's missing.txt.",
		Examples: []string{"keelson support", "keelson support --file support.tar.gz"},
		Run: func(ctx context.Context, _ []string) error {
			byTime := time.Now().UTC().Format("keelson-support-20060102-150405.tar.gz")
			return writeSupportArchive(ctx, g.conn(), cmp.Or(path, byTime))
		},
	})
	cmd.Flags().StringVar(&path, "file", "",
		`the new file, or "-" for standard output (default: one named after the time)`)
	return cmd
}

func writeSupportArchive(ctx context.Context, cluster conn.Cluster, path string) error {
	nodes, err := cluster.Targets(ctx)
	if err != nil {
		return err
	}
	file, err := outfile.Create(path)
	if err != nil {
		return err
	}
	if err := errors.Join(support.Write(ctx, cluster, nodes, version, file), file.Close()); err != nil {
		return err
	}
	if path != "-" {
		ui.WriteText(os.Stdout, path)
	}
	return nil
}
