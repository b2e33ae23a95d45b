package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodelogs"
)

func logsCommand(g *globals) *cobra.Command {
	var o nodelogs.Options
	var stray conn.Stray
	cmd := newCommand(spec{
		Use:   "logs SERVICE",
		Short: "Print the log of a service, of the kernel or of a pod",
		Long: `Beside the services, "kernel" is the kernel's log, "init" tells when each service starts and fails,
"audit" records the calls to the node API, and pod/NAMESPACE/NAME is a pod's log.`,
		Examples: []string{
			"keelson logs kubelet --since 10m --severity warn",
			"# etcd's log, from before the last reboot",
			"keelson logs consensus --previous-boot --node controller-2",
			"keelson logs pod/kube-system/cilium-x7k2p -f",
			"keelson logs audit --since 1h",
		},
		Run: func(ctx context.Context, args []string) error {
			return nodelogs.Print(ctx, g.conn().WithStray(stray), os.Stdout, args[0], o)
		},
	})
	cmd.ValidArgsFunction = g.completeServices
	flags := cmd.Flags()
	flags.BoolVarP(&o.Follow, "follow", "f", false, "go on printing new lines, also after the node restarts")
	flags.BoolVar(&o.PreviousBoot, "previous-boot", false, "print the log of the boot before this one")
	flags.Var((*moment)(&o.Since), "since", "leave out what is older than a duration, or before a time")
	flags.Var((*moment)(&o.Until), "until", "leave out what is newer than a duration, or after a time")
	flags.StringVar(&o.Severity, "severity", "", "leave out what is below info, warn or error")
	cmd.MarkFlagsMutuallyExclusive("follow", "previous-boot")
	cmd.MarkFlagsMutuallyExclusive("follow", "until")
	addStrayFlags(cmd, &stray)
	return cmd
}
