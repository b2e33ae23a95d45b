//go:build !linux

package main

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// kubectlConfig returns the path of a kubeconfig that holds no key, since only Linux has files in memory.
// It is named by its content, so that commands for different nodes can run at once.
func (c *cli) kubectlConfig(ctx context.Context) (string, error) {
	kubeconfig, err := c.writeKubeconfig(ctx, pluginTTL, true)
	if err != nil {
		return "", err
	}
	path := c.home.Path(fmt.Sprintf("cache/kubeconfig-%x", sha256.Sum256(kubeconfig)))
	return path, atomicfile.WriteFile(path, kubeconfig, 0o600)
}
