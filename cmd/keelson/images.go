package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/images"
)

func imagesCommand(g *globals) *cobra.Command {
	list := newTable(tableSpec[images.Image]{
		Use:      "list",
		Short:    "List the container images on each node",
		Examples: []string{"keelson images list"},
		Header:   images.Header,
		Rows:     func(ctx context.Context, _ []string) ([]images.Image, error) { return images.List(ctx, g.conn()) },
	})
	load := newTable(tableSpec[images.Image]{
		Use:      "import FILE",
		Short:    "Load an OCI or Docker archive on each node; - is standard input",
		Examples: []string{"keelson images import app.tar", "docker save example.com/app:1 | keelson images import -"},
		Header:   images.Header,
		Rows: func(ctx context.Context, args []string) ([]images.Image, error) {
			return images.Import(ctx, g.conn(), args[0])
		},
	})
	remove := newTable(tableSpec[images.Image]{
		Use:      "remove IMAGE...",
		Short:    "Remove images from each node",
		Examples: []string{"keelson images remove example.com/app:1"},
		Header:   images.Header,
		Rows: func(ctx context.Context, args []string) ([]images.Image, error) {
			return images.Remove(ctx, g.conn(), args)
		},
	})
	group := spec{Use: "images", Short: "Manage container images", Examples: []string{"keelson images import app.tar"}}
	return newGroup(group, list, load, remove)
}
