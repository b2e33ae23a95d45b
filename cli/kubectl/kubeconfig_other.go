//go:build !linux

package kubectl

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/kubeconfig"
	"github.com/keelson-os/keelson/cli/state"
)

// writeKubeconfig returns the path of a kubeconfig that holds no key, since only Linux has files in memory.
// It is named by its content, so that commands for different nodes can run at once.
func writeKubeconfig(ctx context.Context, cluster conn.Cluster, top state.Home, contextName string) (string, error) {
	text, err := kubeconfig.WithPlugin(ctx, cluster, kubeconfig.Now, top, contextName)
	if err != nil {
		return "", err
	}
	path := cluster.Home.Path(fmt.Sprintf("cache/kubeconfig-%x", sha256.Sum256(text)))
	return path, atomicfile.WriteFile(path, text, 0o600)
}
