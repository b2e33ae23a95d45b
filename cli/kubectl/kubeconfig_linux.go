package kubectl

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/kubeconfig"
	"github.com/keelson-os/keelson/cli/state"
)

// certificateTTL is how long one kubectl command, such as a watch, can last.
const certificateTTL = 24 * time.Hour

// writeKubeconfig returns the path of a kubeconfig that exists only in memory, so that its key reaches no disk. The
// descriptor stays open, and kubectl's plugins inherit it.
func writeKubeconfig(ctx context.Context, cluster conn.Cluster, _ state.Home, _ string) (string, error) {
	text, err := kubeconfig.WithCertificate(ctx, cluster, kubeconfig.Now, certificateTTL)
	if err != nil {
		return "", err
	}
	fd, err := unix.MemfdCreate("kubeconfig", 0)
	if err != nil {
		return "", err
	}
	if _, err := unix.Write(fd, text); err != nil {
		return "", err
	}
	return fmt.Sprintf("/proc/self/fd/%d", fd), nil
}
