package backups

import (
	"context"

	"github.com/keelson-os/keelson/cli/conn"
)

// Take has a controller make a new backup, and saves it at path.
func Take(ctx context.Context, cluster conn.Cluster, path string) error {
	return TakeState(ctx, cluster, path)
}
