// Package nodelogs prints the logs that a node keeps, and follows them across its restarts.
package nodelogs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/printable"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/servicelist"
	"github.com/keelson-os/keelson/cli/wait"
)

const timeLayout = "2006-01-02T15:04:05.000Z"

// A Moment is a time, or a duration before the present by the node's clock. The zero value is no limit.
type Moment struct {
	At  time.Time
	Ago time.Duration
}

func (m Moment) timestamp(now time.Time) *timestamppb.Timestamp {
	switch {
	case m.Ago != 0:
		return timestamppb.New(now.Add(-m.Ago))
	case !m.At.IsZero():
		return timestamppb.New(m.At)
	}
	return nil
}

// Options are the flags of "keelson logs".
type Options struct {
	Follow, PreviousBoot bool
	Since, Until         Moment
	// Severity is the least that is printed, or "" for all.
	Severity string
}

// otherLogs describes the logs that belong to no service.
func otherLogs() []servicelist.Service {
	return []servicelist.Service{
		{Name: "kernel", Description: "Holds the kernel's messages, as dmesg shows them"},
		{Name: "init", Description: "Tells when each service starts, fails and stops"},
		{Name: "audit", Description: "Records the calls to the node API"},
	}
}

func isPod(name string) bool { return strings.HasPrefix(name, "pod/") }

// Print writes a log of the chosen node, or else of the first. With Follow it returns nil once ctx ends.
func Print(ctx context.Context, cluster conn.Cluster, out io.Writer, name string, o Options) error {
	return cluster.OnNode(ctx, func(ctx context.Context, s *conn.Session) error {
		now := s.LastStatus.GetTime().AsTime()
		request := &nodev1.LogsRequest{
			Service:      name,
			Follow:       o.Follow,
			PreviousBoot: o.PreviousBoot,
			Since:        o.Since.timestamp(now),
			Until:        o.Until.timestamp(now),
			Severity:     o.Severity,
		}
		err := Copy(ctx, out, s, request)
		switch {
		case o.Follow && (status.Code(err) == codes.Unavailable || ctx.Err() != nil):
			return resume(ctx, cluster, out, s, request)
		case err != nil && !isPod(name):
			return servicelist.Suggest(ctx, s, name, err, otherLogs()...)
		}
		return err
	})
}

// Copy writes the entries that a request asks for. It moves the request's Since past each, so that the same request
// then asks for what comes next.
func Copy(ctx context.Context, out io.Writer, s *conn.Session, request *nodev1.LogsRequest) error {
	stream, err := s.Logs(ctx, request)
	if err != nil {
		return err
	}
	for {
		batch, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, entry := range batch.GetEntries() {
			at := entry.GetTime().AsTime()
			line := fmt.Sprintf("%s %-5s %s", at.Format(timeLayout), entry.GetSeverity(), entry.GetMessage())
			fmt.Fprintln(out, printable.Line(line))
			request.Since = timestamppb.New(at.Add(time.Nanosecond))
		}
	}
}

// resume goes on following a log after its connection has been lost, until ctx ends or the node denies the user.
func resume(
	ctx context.Context, cluster conn.Cluster, out io.Writer, lost *conn.Session, request *nodev1.LogsRequest,
) error {
	node, boot := lost.Node, lost.LastStatus.GetBootId()
	newlyLost := true
	for retry.Sleep(ctx, wait.Interval) {
		if newlyLost {
			cluster.UI.Progress(node.Name + " does not answer; waiting for it")
			newlyLost = false
		}
		s, err := cluster.Connect(ctx, node)
		if conn.IsDenied(err) {
			return err
		}
		if err != nil {
			continue
		}
		if s.LastStatus.GetBootId() != boot {
			cluster.UI.Progress(node.Name + " has restarted")
			boot = s.LastStatus.GetBootId()
			if !isPod(request.GetService()) {
				request.Since = nil // the log begins afresh, and the node's clock may be behind
			}
		}
		err = Copy(ctx, out, s, request)
		s.Close()
		if conn.IsDenied(err) {
			return err
		}
		newlyLost = status.Code(err) == codes.Unavailable // after any other error, the log may not be there yet
	}
	return nil
}
