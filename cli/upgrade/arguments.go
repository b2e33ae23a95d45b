package upgrade

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/cli/configchange"
	"github.com/keelson-os/keelson/cli/conn"
)

// wantedArguments returns, by node, the kernel arguments that the configuration has. If that cannot be read, a forced
// upgrade leaves each node those that it runs with.
func wantedArguments(
	ctx context.Context, cluster conn.Cluster, all []conn.Answer, force bool,
) (map[string][]string, error) {
	configured, err := configchange.BootArguments(ctx, cluster)
	if err != nil && !force {
		return nil, fmt.Errorf("read the configured kernel arguments: %w; --force keeps those that each node has", err)
	}
	if err != nil {
		cluster.UI.Progress("Nodes keep their kernel arguments, since the configuration is unknown: " + err.Error())
	}
	wanted := map[string][]string{}
	for _, n := range all {
		arguments, known := configured[n.Node.Name]
		if !known {
			arguments = n.Status.GetSlots().GetRunning().GetKernelArguments()
		}
		wanted[n.Node.Name] = arguments
	}
	return wanted, nil
}

// checkArguments lists every node for which the file cannot be signed, so that an upgrade does not stop half way.
func checkArguments(file *updateFile, due []conn.Answer, to target) error {
	var errs []error
	for _, n := range due {
		errs = append(errs, conn.Named(n.Node.Name, file.checkFor(n.Node.Name, to.arguments[n.Node.Name])))
	}
	return errors.Join(errs...)
}
