package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/printable"
)

// A moment is a flag's value: a time, or a duration before the node's now.
type moment struct {
	instant
	ago duration
}

func (m *moment) Set(text string) error {
	if m.instant.Set(text) != nil && m.ago.Set(text) != nil {
		return errors.New("use a duration such as 15m or 2d, or a time in UTC such as 2027-01-31T08:00:00Z")
	}
	return nil
}

func (m *moment) stamp(now time.Time) *timestamppb.Timestamp {
	if m.ago != 0 {
		return timestamppb.New(now.Add(-time.Duration(m.ago)))
	} else if !m.at.IsZero() {
		return timestamppb.New(m.at)
	}
	return nil
}

// copyLog leaves the request asking for what comes next.
func copyLog(ctx context.Context, out io.Writer, s *session, request *nodev1.LogsRequest) error {
	stream, err := s.Logs(ctx, request)
	for err == nil {
		var batch *nodev1.LogsResponse
		batch, err = stream.Recv()
		for _, e := range batch.GetEntries() {
			fmt.Fprintln(
				out,
				printable.Line(
					fmt.Sprintf(
						"%s %-5s %s",
						e.GetTime().AsTime().Format("2006-01-02T15:04:05.000Z"),
						e.GetSeverity(),
						e.GetMessage(),
					),
				),
			)
			request.Since = timestamppb.New(e.GetTime().AsTime().Add(time.Nanosecond))
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (c *cli) logs() *cobra.Command {
	var request nodev1.LogsRequest
	var since, until moment
	cmd := command(
		"logs SERVICE",
		`Print a service's log; "kernel" is the kernel's, "init" tells of them all, and pod/NAMESPACE/NAME is a pod's`,
		func(ctx context.Context, args []string) error {
			request.Service = args[0]
			return c.onNode(ctx, func(ctx context.Context, s *session) error {
				request.Since, request.Until = since.stamp(
					s.status.GetTime().AsTime(),
				), until.stamp(
					s.status.GetTime().AsTime(),
				)
				err := copyLog(ctx, os.Stdout, s, &request)
				if !request.GetFollow() {
					return err
				}
				return c.keepFollowing(ctx, s, &request, err)
			})
		},
	)
	cmd.ValidArgsFunction = c.completeServices
	cmd.Flags().
		BoolVarP(&request.Follow, "follow", "f", false, "go on printing new lines, also after the node restarts")
	cmd.Flags().BoolVar(&request.PreviousBoot, "previous-boot", false, "print the log of the boot before this one")
	cmd.Flags().Var(&since, "since", "leave out what is older than a duration, or before a time")
	cmd.Flags().Var(&until, "until", "leave out what is newer")
	cmd.Flags().StringVar(&request.Severity, "severity", "", "leave out what is below info, warn or error")
	cmd.MarkFlagsMutuallyExclusive("follow", "previous-boot")
	cmd.MarkFlagsMutuallyExclusive("follow", "until")
	return cmd
}

// keepFollowing goes on from the error that ended a stream. An interrupt is how following ends.
func (c *cli) keepFollowing(ctx context.Context, first *session, request *nodev1.LogsRequest, err error) error {
	if status.Code(err) != codes.Unavailable && ctx.Err() == nil {
		return err
	}
	for boot, told := first.status.GetBootId(), false; pause(ctx); {
		if !told {
			told = true
			progress(first.node.Name + " does not answer; waiting for it")
		}
		s, err := c.connect(ctx, first.node)
		if denied(err) {
			return err
		} else if err != nil {
			continue
		}
		if now := s.status.GetBootId(); now != boot {
			progress(first.node.Name + " has restarted")
			if boot = now; !strings.HasPrefix(request.GetService(), "pod/") {
				request.Since = nil // its clock may be behind
			}
		}
		err = copyLog(ctx, os.Stdout, s, request)
		if s.Close(); denied(err) {
			return err
		}
		told = status.Code(err) != codes.Unavailable // a log may not be there yet
	}
	return nil
}
