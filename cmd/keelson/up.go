package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/localcluster/lifecycle"
	"github.com/keelson-os/keelson/cli/wait"
)

const driverUsage = "what runs a new local cluster: qemu or namespaces " +
	"(default: $" + lifecycle.DriverVariable + ", or else qemu)"

func upCommand(g *globals) *cobra.Command {
	o := lifecycle.Options{Timeout: wait.StartTimeout}
	var cmd *cobra.Command
	cmd = newCommand(spec{
		Use:   "up",
		Short: "Start a local cluster, or start what is stopped of it",
		Long: `It makes the machines that are missing, turns all of them on, and returns when every node is ready.
Run it again with larger numbers to add nodes.`,
		Examples: []string{
			"keelson up",
			"# Without virtual machines, on the host's kernel",
			"keelson up --driver namespaces --workers 1",
			"keelson up --controllers 3 --workers 1 --config cluster.yaml",
		},
		Run: func(ctx context.Context, _ []string) error {
			o.ControllersGiven = cmd.Flags().Changed("controllers")
			settings, err := infile.Config(o.ConfigFile)
			if err != nil {
				return err
			}
			if err := lifecycle.Up(ctx, g.conn(), o, settings); err != nil {
				return err
			}
			g.ui().Progress(`The cluster is up. Try "keelson kubectl get nodes".`)
			return nil
		},
	})
	flags := cmd.Flags()
	flags.IntVar(&o.Controllers, "controllers", 1, "have controller-1 to controller-N, which run pods too")
	flags.IntVar(&o.Workers, "workers", 0, "have worker-1 to worker-N")
	flags.StringVar(&o.Driver, "driver", "", driverUsage)
	flags.StringVar(&o.ConfigFile, "config", "", "a new cluster's configuration")
	flags.StringVar(&o.Image, "image", "", "new machines' disk image (default: keelson-amd64.raw beside this command)")
	flags.IntVar(&o.MemoryMiB, "memory", 0,
		fmt.Sprintf("each machine's memory in MiB (default: as before, at first %d)", lifecycle.DefaultMemory))
	flags.IntVar(&o.WorkerMemoryMiB, "worker-memory", 0,
		"each worker's memory in MiB, if it is to differ (default: as before)")
	flags.BoolVar(&o.Isolated, "isolated", false,
		"keep all of the guests' traffic on the virtual network, from now on; also "+lifecycle.IsolatedVariable+"=1")
	flags.Var((*instant)(&o.Clock), "clock",
		"what the hardware clocks of the machines that are turned on show, in UTC (default: the host's time)")
	flags.Var((*duration)(&o.Timeout), "timeout", "how long to wait for a node to be ready")
	return cmd
}

func downCommand(g *globals) *cobra.Command {
	var remove bool
	cmd := newCommand(spec{
		Use:      "down",
		Short:    "Shut the local cluster down",
		Long:     `The machines keep their disks, and "keelson up" starts them again.`,
		Examples: []string{"keelson down", "keelson down --delete"},
		Run: func(ctx context.Context, _ []string) error {
			if remove {
				return lifecycle.Delete(ctx, g.home, g.ui())
			}
			return lifecycle.Down(ctx, g.home, g.ui())
		},
	})
	cmd.Flags().BoolVar(&remove, "delete", false, "delete its disks too; the owner's keys stay")
	return cmd
}
