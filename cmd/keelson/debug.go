package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/inspect"
)

// An exitStatus is a container's, which the command passes on as its own.
type exitStatus uint32

func (e exitStatus) Error() string { return fmt.Sprintf("the container exited with %d", uint32(e)) }

func debugCommand(g *globals) *cobra.Command {
	return newCommand(spec{
		Use:      "debug IMAGE...",
		Short:    "Run a privileged container in a node's own namespaces, without Kubernetes",
		Long:     "A command may follow the image. The node's root is at /host.",
		Examples: []string{"keelson debug busybox", "keelson debug busybox -- ls /host/var/lib"},
		Run: func(ctx context.Context, args []string) error {
			return g.conn().OnNode(ctx, func(ctx context.Context, s *conn.Session) error {
				status, err := inspect.Debug(ctx, s, args[0], args[1:])
				if status != 0 {
					return exitStatus(status)
				}
				return err
			})
		},
	})
}
