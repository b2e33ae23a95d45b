package main

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/types/known/durationpb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

func (c *cli) profile() *cobra.Command {
	kind, length := "cpu", 30*time.Second
	cmd := command(
		"profile PROCESS",
		"Print a pprof profile of init, consensus, runtime or kubernetes",
		func(ctx context.Context, args []string) error {
			if term.IsTerminal(int(os.Stdout.Fd())) {
				return errors.New(`a profile is binary; send it to a file, and read that with "go tool pprof"`)
			}
			return c.onNode(ctx, func(ctx context.Context, s *session) error {
				stream, err := s.Profile(
					ctx,
					&nodev1.ProfileRequest{Process: args[0], Kind: kind, Duration: durationpb.New(length)},
				)
				for err == nil {
					var part *nodev1.ProfileResponse
					if part, err = stream.Recv(); errors.Is(err, io.EOF) {
						return nil
					} else if err == nil {
						_, err = os.Stdout.Write(part.GetChunk())
					}
				}
				return err
			})
		},
	)
	cmd.Flags().StringVar(&kind, "kind", kind, "cpu, heap, allocs or goroutine")
	cmd.Flags().Var((*duration)(&length), "duration", "how long to sample the CPU, up to 10m")
	return cmd
}
