package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/printable"
)

type serviceRow struct {
	Name      string    `json:"name"`
	State     string    `json:"state"`
	Needs     []string  `json:"needs"`
	Watches   []string  `json:"watches"`
	PID       int32     `json:"pid"`
	Restarts  int32     `json:"restarts"`
	Since     time.Time `json:"since"`
	LastError string    `json:"lastError"`
	Detail    string    `json:"detail"`
	Cause     string    `json:"cause"`

	age time.Duration // by the node's clock
}

func (r serviceRow) cells() []string {
	pid, remark := "-", cmp.Or(r.Cause, r.Detail)
	if r.PID != 0 {
		pid = strconv.Itoa(int(r.PID))
	}
	if r.Cause == "" && r.LastError != "" {
		remark = strings.TrimPrefix(remark+"; last failure: "+r.LastError, "; ")
	}
	return []string{r.Name, r.State, brief(r.age), pid, strconv.Itoa(int(r.Restarts)), remark}
}

func (c *cli) services() *cobra.Command {
	cmd := report("services", "Show a node's services, and the root cause for each that does not run", "SERVICE STATE FOR PID RESTARTS REMARK", func(ctx context.Context, _ []string) (rows []serviceRow, err error) {
		err = c.onNode(ctx, bounded(func(ctx context.Context, s *session) error {
			reply, err := s.ListServices(ctx, &nodev1.ListServicesRequest{})
			for _, x := range reply.GetServices() {
				since := x.GetSince().AsTime()
				rows = append(rows, serviceRow{x.GetName(), x.GetState(), orEmpty(x.GetNeeds()), orEmpty(x.GetWatches()), x.GetPid(), x.GetRestarts(),
					since, x.GetLastError(), x.GetDetail(), x.GetCause(), s.status.GetTime().AsTime().Sub(since)})
			}
			return err
		}))
		return rows, err
	})
	cmd.AddCommand(command("restart NAME", "Restart a service, and those that need it", func(ctx context.Context, args []string) error {
		return c.onNode(ctx, bounded(func(ctx context.Context, s *session) error {
			_, err := s.RestartService(ctx, &nodev1.RestartServiceRequest{Name: args[0]})
			if err == nil {
				progress(s.node.Name + ": restarting " + args[0])
			}
			return err
		}))
	}))
	return cmd
}

func (c *cli) logs() *cobra.Command {
	var request nodev1.LogsRequest
	cmd := command("logs SERVICE", `Print a service's log; "kernel" is the kernel's, and "init" tells of them all`, func(ctx context.Context, args []string) error {
		request.Service = args[0]
		return c.onNode(ctx, func(ctx context.Context, s *session) error {
			stream, err := s.Logs(ctx, &request)
			for err == nil {
				var batch *nodev1.LogsResponse
				batch, err = stream.Recv()
				for _, e := range batch.GetEntries() {
					fmt.Println(printable.Line(fmt.Sprintf("%s %-5s %s", e.GetTime().AsTime().Format("2006-01-02T15:04:05.000Z"), e.GetSeverity(), e.GetMessage())))
				}
			}
			if errors.Is(err, io.EOF) || request.GetFollow() && ctx.Err() != nil {
				return nil //nolint:nilerr // an interrupt is how following ends
			}
			return err
		})
	})
	cmd.Flags().BoolVarP(&request.Follow, "follow", "f", false, "go on printing new lines")
	cmd.Flags().BoolVar(&request.PreviousBoot, "previous-boot", false, "print the log of the boot before this one")
	cmd.MarkFlagsMutuallyExclusive("follow", "previous-boot")
	return cmd
}
