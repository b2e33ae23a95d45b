package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/kubectl"
)

func kubectlCommand(g *globals) *cobra.Command {
	cmd := newCommand(spec{
		Use:   "kubectl [ARGS...]",
		Short: "Run kubectl on the cluster",
		Long:  `kubectl is built in, and gets all that follows its name. So put keelson's own flags before "kubectl".`,
		Examples: []string{
			"keelson kubectl get pods -A",
			"keelson --context lab kubectl apply -f app.yaml",
		},
		Run: func(ctx context.Context, args []string) error {
			return kubectl.Run(ctx, g.conn(), g.top, g.context, args)
		},
	})
	cmd.DisableFlagParsing = true
	return cmd
}
