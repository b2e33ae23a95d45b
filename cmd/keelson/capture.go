package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

func (c *cli) capture() *cobra.Command {
	var request nodev1.CaptureRequest
	length := time.Hour
	cmd := command(
		"capture FILE",
		`Write a link's packets to a new pcap file, or with "-" to standard output, until interrupted`,
		func(ctx context.Context, args []string) error {
			request.Duration = durationpb.New(length)
			return c.onNode(ctx, func(ctx context.Context, s *session) error {
				stream, err := s.Host().Capture(ctx, &request)
				if err != nil {
					return err
				}
				header, err := stream.Recv()
				if err != nil {
					return err
				}
				out, err := createOutput(args[0])
				if err != nil {
					return err
				}
				progress(s.node.Name + ": capturing")
				_, err = out.Write(header.GetData())
				if err = copyChunks(out, stream, err); ctx.Err() != nil {
					err = nil
				}
				return errors.Join(err, out.Close())
			})
		},
	)
	cmd.Flags().StringVar(&request.Link, "link", "", "the link (default: that of the node's address)")
	cmd.Flags().StringVar(&request.Host, "host", "", "only packets from or to this address")
	cmd.Flags().Int32Var(&request.Port, "port", 0, "only packets from or to this TCP or UDP port")
	cmd.Flags().Int32Var(&request.Count, "count", 0, "end after so many packets")
	cmd.Flags().Var((*duration)(&length), "duration", "end after this time, of at most an hour")
	return cmd
}
