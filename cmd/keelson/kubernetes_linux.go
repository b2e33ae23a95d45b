package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

const kubectlTTL = 24 * time.Hour

// kubectlConfig returns the path of a kubeconfig whose key stays in memory. kubectl's plugins inherit it.
func (c *cli) kubectlConfig(ctx context.Context) (string, error) {
	kubeconfig, err := c.writeKubeconfig(ctx, kubectlTTL, false)
	if err != nil {
		return "", err
	}
	fd, err := unix.MemfdCreate("kubeconfig", 0)
	if err != nil {
		return "", err
	}
	_, err = unix.Write(fd, kubeconfig)
	return fmt.Sprintf("/proc/self/fd/%d", fd), err
}
