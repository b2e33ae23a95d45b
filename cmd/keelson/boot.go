package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/boottime"
)

func bootCommand(g *globals) *cobra.Command {
	return newTable(tableSpec[boottime.Step]{
		Use:   "boot",
		Short: "Show how long each service took to start in this boot",
		Long: `Times are seconds since the kernel started. AFTER is the last service that it had to wait for.
The bars drawn with # are the critical path: the chain of waits that decided how long the boot took.`,
		Examples: []string{"keelson boot", "keelson boot --node worker-1 -o json"},
		Header:   boottime.Header,
		Rows: func(ctx context.Context, _ []string) ([]boottime.Step, error) {
			return boottime.Timeline(ctx, g.conn())
		},
	})
}
