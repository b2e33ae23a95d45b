package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/inspect"
	"github.com/keelson-os/keelson/cli/ui"
)

func profileCommand(g *globals) *cobra.Command {
	kind, length := "cpu", 30*time.Second
	cmd := newCommand(spec{
		Use:      "profile PROCESS",
		Short:    "Print a pprof profile of init, consensus, runtime or kubernetes",
		Examples: []string{"keelson profile kubernetes --kind heap > heap.pprof"},
		Run: func(ctx context.Context, args []string) error {
			if ui.IsTerminal(os.Stdout) {
				return errors.New(`a profile is binary; send it to a file, and read that with "go tool pprof"`)
			}
			request := &nodev1.ProfileRequest{Process: args[0], Kind: kind, Duration: durationpb.New(length)}
			return g.conn().OnNode(ctx, func(ctx context.Context, s *conn.Session) error {
				return inspect.CopyProfile(ctx, os.Stdout, s, request)
			})
		},
	})
	cmd.Flags().StringVar(&kind, "kind", kind, "cpu, heap, allocs or goroutine")
	cmd.Flags().Var((*duration)(&length), "duration", "how long to sample the CPU, up to 10m")
	return cmd
}
