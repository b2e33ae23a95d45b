package main

import (
	"context"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/drain"
	"github.com/keelson-os/keelson/cli/kubeconfig"
	"github.com/keelson-os/keelson/cli/power"
)

func rebootCommand(g *globals) *cobra.Command {
	var o power.Options
	var all bool
	cmd := newCommand(spec{
		Use:   "reboot",
		Short: "Drain a node, restart it, and wait until it is ready",
		Long:  "It is refused if etcd would lose its quorum without that node.",
		Examples: []string{
			"keelson reboot --node worker-1",
			"# Restart the whole cluster, one node at a time.",
			"keelson reboot --all",
		},
		Run: func(ctx context.Context, _ []string) error {
			o.Drain = newDrainer(g.conn()).ForRestart
			return power.Run(ctx, g.conn(), power.Reboot(), all, o)
		},
	})
	addPowerFlags(cmd, &o)
	cmd.Flags().BoolVar(&all, "all", false, "restart every node, each once the one before is ready")
	cmd.MarkFlagsMutuallyExclusive("all", "no-wait")
	return cmd
}

func shutdownCommand(g *globals) *cobra.Command {
	var o power.Options
	cmd := newCommand(spec{
		Use:      "shutdown",
		Short:    "Drain a node, and turn it off",
		Long:     "It is refused if etcd would lose its quorum without that node. It stays a member of the cluster.",
		Examples: []string{"keelson shutdown --node worker-1"},
		Run: func(ctx context.Context, _ []string) error {
			o.Drain = newDrainer(g.conn()).ForRestart
			return power.Run(ctx, g.conn(), power.Shutdown(), false, o)
		},
	})
	addPowerFlags(cmd, &o)
	return cmd
}

func addPowerFlags(cmd *cobra.Command, o *power.Options) {
	cmd.Flags().BoolVar(&o.NoWait, "no-wait", false, "return as soon as the node has the request")
	cmd.Flags().BoolVar(&o.Force, "force", false, "do not drain it, and go ahead even if etcd loses its quorum")
}

// newDrainer drains through any controller, whichever node is selected.
func newDrainer(cluster conn.Cluster) drain.Drainer {
	return drain.Drainer{
		Connect: func(ctx context.Context) (kubernetes.Interface, error) {
			return kubeconfig.Client(ctx, cluster.Whole())
		},
		UI: cluster.UI,
	}
}
