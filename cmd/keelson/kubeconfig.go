package main

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/kubeconfig"
)

func kubeconfigCommand(g *globals) *cobra.Command {
	var ttl time.Duration
	cmd := newCommand(spec{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig with your role, whose short-lived credentials renew themselves",
		Examples: []string{
			"keelson kubeconfig > kubeconfig",
			"# For a machine that has no keelson command",
			"keelson kubeconfig --ttl 7d > kubeconfig",
		},
		Run: func(ctx context.Context, _ []string) error {
			text, err := makeKubeconfig(ctx, g, ttl)
			if err != nil {
				return err
			}
			_, err = os.Stdout.Write(text)
			return err
		},
	})
	cmd.Flags().Var((*duration)(&ttl), "ttl",
		"put in a certificate that lasts so long, from 1m to 365d, and needs no keelson")
	return cmd
}

func makeKubeconfig(ctx context.Context, g *globals, ttl time.Duration) ([]byte, error) {
	if ttl == 0 {
		return kubeconfig.WithPlugin(ctx, g.conn(), kubeconfig.Later, g.top, g.context)
	}
	return kubeconfig.WithCertificate(ctx, g.conn(), kubeconfig.Later, ttl)
}

func credentialPluginCommand(g *globals) *cobra.Command {
	cmd := newCommand(spec{
		Use:      kubeconfig.PluginCommand,
		Short:    "Print a credential, as kubectl's exec plugin",
		Examples: []string{"keelson " + kubeconfig.PluginCommand},
		Run: func(ctx context.Context, _ []string) error {
			credential, err := kubeconfig.PluginCredential(ctx, g.conn())
			if err != nil {
				return err
			}
			return json.NewEncoder(os.Stdout).Encode(credential)
		},
	})
	cmd.Hidden = true
	return cmd
}
