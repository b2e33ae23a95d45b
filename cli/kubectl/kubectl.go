// Package kubectl runs upstream's kubectl inside the CLI's process, with a credential for the home's cluster.
package kubectl

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	kubecli "k8s.io/component-base/cli"
	kubectlcmd "k8s.io/kubectl/pkg/cmd"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
)

// Run hands the process over to kubectl: its arguments, its environment and its signals. If kubectl fails, the process
// exits with kubectl's status. top and contextName say where a further "keelson" process finds the cluster's home.
func Run(ctx context.Context, cluster conn.Cluster, top state.Home, contextName string, args []string) error {
	kubeconfigPath := os.DevNull
	if needsCredentials(args) {
		path, err := writeKubeconfig(ctx, cluster, top, contextName)
		if err != nil {
			return err
		}
		kubeconfigPath = path
	}
	if err := os.Setenv("KUBECONFIG", kubeconfigPath); err != nil {
		return err
	}
	if err := os.Setenv("KUBECACHEDIR", cluster.Home.Path("cache")); err != nil {
		return err
	}
	signal.Reset(os.Interrupt, syscall.SIGTERM)
	os.Args = append([]string{"kubectl"}, args...)
	kubectlutil.CheckErr(kubecli.RunNoErrOutput(kubectlcmd.NewDefaultKubectlCommand()))
	return nil
}

// needsCredentials is false for help, for the client's version, and when the caller brings a kubeconfig.
func needsCredentials(args []string) bool {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	if len(args) == 0 || args[0] == "help" {
		return false
	}
	return !slices.ContainsFunc(args, func(arg string) bool {
		flag, _, _ := strings.Cut(arg, "=")
		return flag == "-h" || flag == "--help" || flag == "--kubeconfig" || arg == "--client"
	})
}
