package main

import (
	"cmp"
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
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

const servicesHeader = "SERVICE STATE FOR PID RESTARTS REMARK"

func listServices(ctx context.Context, s *session) (rows []serviceRow, err error) {
	reply, err := s.ListServices(ctx, &nodev1.ListServicesRequest{})
	for _, x := range reply.GetServices() {
		since := x.GetSince().AsTime()
		rows = append(
			rows,
			serviceRow{
				x.GetName(),
				x.GetState(),
				orEmpty(x.GetNeeds()),
				orEmpty(x.GetWatches()),
				x.GetPid(),
				x.GetRestarts(),
				since,
				x.GetLastError(),
				x.GetDetail(),
				x.GetCause(),
				s.status.GetTime().AsTime().Sub(since),
			},
		)
	}
	return rows, err
}

func (c *cli) listServices(ctx context.Context) (rows []serviceRow, err error) {
	err = c.onNode(ctx, bounded(func(ctx context.Context, s *session) error {
		rows, err = listServices(ctx, s)
		return err
	}))
	return rows, err
}

func (c *cli) services() *cobra.Command {
	var output *format
	cmd := command(
		"services",
		"Show a node's services, and the root cause for each that does not run",
		func(ctx context.Context, _ []string) error {
			switch rows, err := c.listServices(ctx); {
			case err != nil:
				return err
			case output.chosen == "json":
				return printJSON(rows)
			case output.chosen == "dot":
				writeDOT(os.Stdout, rows)
				return nil
			case output.chosen == "tree":
				return writeTable(os.Stdout, servicesHeader, tree(rows))
			default:
				return writeTable(os.Stdout, servicesHeader, rows)
			}
		},
	)
	if output = formatFlag(cmd, "table", "tree", "dot", "json"); isTerminal(os.Stdout) {
		output.chosen = "tree"
		cmd.Flag("output").DefValue = "tree"
	}
	restart := command(
		"restart NAME",
		"Restart a service, and those that need it",
		func(ctx context.Context, args []string) error {
			return c.onNode(ctx, bounded(func(ctx context.Context, s *session) error {
				_, err := s.RestartService(ctx, &nodev1.RestartServiceRequest{Name: args[0]})
				if err == nil {
					progress(s.node.Name + ": restarting " + args[0])
				}
				return err
			}))
		},
	)
	restart.ValidArgsFunction = c.completeServices
	cmd.AddCommand(restart)
	return cmd
}
