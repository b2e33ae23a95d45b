package main

import (
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	kubecli "k8s.io/component-base/cli"
	kubectl "k8s.io/kubectl/pkg/cmd"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"
)

func (c *cli) kubectl() *cobra.Command {
	return &cobra.Command{
		Use:                "kubectl ARGS...",
		Short:              "Run kubectl on the cluster",
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			kubeconfig := os.DevNull
			if needsCredentials(args) {
				var err error
				if kubeconfig, err = c.kubectlConfig(cmd.Context()); err != nil {
					return err
				}
			}
			if err := os.Setenv("KUBECONFIG", kubeconfig); err != nil {
				return err
			}
			if err := os.Setenv("KUBECACHEDIR", c.home.Path("cache")); err != nil {
				return err
			}
			signal.Reset(os.Interrupt, syscall.SIGTERM)
			os.Args = append([]string{"kubectl"}, args...)
			kubectlutil.CheckErr(
				kubecli.RunNoErrOutput(kubectl.NewDefaultKubectlCommand()),
			) // exits with kubectl's own status
			return nil
		},
	}
}

// needsCredentials is false for help, and when the caller brings a kubeconfig.
func needsCredentials(args []string) bool {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	return len(args) > 0 && args[0] != "help" && !slices.ContainsFunc(args, func(arg string) bool {
		flag, _, _ := strings.Cut(arg, "=")
		return flag == "-h" || flag == "--help" || arg == "--client" || flag == "--kubeconfig"
	})
}
