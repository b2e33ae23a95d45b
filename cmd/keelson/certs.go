package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/rotate"
)

func certsCommand(g *globals) *cobra.Command {
	return newGroup(spec{
		Use:      "certs",
		Short:    "List certificates, and replace the cluster's CAs",
		Examples: []string{"keelson certs list", "keelson certs rotate"},
	}, certsListCommand(g), certsRotateCommand(g))
}

func certsListCommand(g *globals) *cobra.Command {
	return newTable(tableSpec[rotate.Certificate]{
		Use:      "list",
		Short:    "List every node's certificates",
		Examples: []string{"keelson certs list", "keelson certs list --node worker-1"},
		Header:   rotate.CertificateHeader,
		Rows: func(ctx context.Context, _ []string) ([]rotate.Certificate, error) {
			return rotate.ListCertificates(ctx, g.conn())
		},
	})
}

func certsRotateCommand(g *globals) *cobra.Command {
	var o rotate.CAOptions
	cmd := newCommand(spec{
		Use:   "rotate [NAME...]",
		Short: "Replace the cluster's CAs and keys",
		Long: "It replaces those that you name, and by default all of them:\n" + strings.Join(
			rotate.CANames(),
			", ",
		) + `.

What the old ones have signed stops working, such as kubeconfigs made with --ttl. The cluster carries the
rotation out by itself. If this command is interrupted, run it again to follow the rest.`,
		Examples: []string{
			"keelson certs rotate",
			"# Have Kubernetes use an intermediate CA of your own.",
			"keelson certs rotate kubernetes --authority intermediate.pem",
		},
		Run: func(ctx context.Context, names []string) error { return rotate.CAs(ctx, g.conn(), names, o) },
	})
	cmd.ValidArgs = rotate.CANames()
	addRotationFlags(cmd, &o, "return once the rotation has begun")
	return cmd
}

func addRotationFlags(cmd *cobra.Command, o *rotate.CAOptions, noWaitUsage string) {
	o.Timeout = rotate.DefaultTimeout
	flags := cmd.Flags()
	flags.StringVar(&o.IntermediateFile, "authority", "",
		"a PEM file with the next Kubernetes CA: an intermediate of your own, its key, and its issuers")
	flags.BoolVar(&o.NoWait, "no-wait", false, noWaitUsage)
	flags.Var((*duration)(&o.Timeout), "timeout", "how long to wait; the rotation goes on regardless")
}
