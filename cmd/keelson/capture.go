package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/inspect"
)

func captureCommand(g *globals) *cobra.Command {
	var request nodev1.CaptureRequest
	length := time.Hour
	cmd := newCommand(spec{
		Use:      "capture FILE",
		Short:    `Write a link's packets to a new pcap file, or with "-" to standard output, until interrupted`,
		Examples: []string{"keelson capture dns.pcap --port 53 --count 100", "keelson capture - | tcpdump -nr -"},
		Run: func(ctx context.Context, args []string) error {
			request.Duration = durationpb.New(length)
			return g.conn().OnNode(ctx, func(ctx context.Context, s *conn.Session) error {
				return inspect.Capture(ctx, s, g.ui(), args[0], &request)
			})
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&request.Link, "link", "", "the link (default: that of the node's address)")
	flags.StringVar(&request.Host, "host", "", "only packets from or to this address")
	flags.Int32Var(&request.Port, "port", 0, "only packets from or to this TCP or UDP port")
	flags.Int32Var(&request.Count, "count", 0, "end after so many packets")
	flags.Var((*duration)(&length), "duration", "end after this time, of at most an hour")
	return cmd
}
