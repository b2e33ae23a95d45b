package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

type imageRow struct {
	Node   string `json:"node"`
	Name   string `json:"name"`
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
	Pinned bool   `json:"pinned"`
}

const imageHeader = "NODE IMAGE DIGEST SIZE PINNED"

func (r imageRow) cells() []string {
	return []string{r.Node, r.Name, fmt.Sprintf("%.19s", r.Digest), fmt.Sprintf("%.1f MB", float64(r.Size)/1e6), fmt.Sprint(r.Pinned)}
}

func imageRows(s *session, images []*nodev1.Image) (rows []imageRow) {
	for _, image := range images {
		rows = append(rows, imageRow{s.node.Name, image.GetName(), image.GetDigest(), image.GetSize(), image.GetPinned()})
	}
	return rows
}

func (c *cli) images() *cobra.Command {
	list := report("list", "List the container images on each node", imageHeader, func(ctx context.Context, _ []string) (rows []imageRow, err error) {
		err = c.onEach(ctx, bounded(func(ctx context.Context, s *session) error {
			reply, err := s.ListImages(ctx, &nodev1.ListImagesRequest{})
			rows = append(rows, imageRows(s, reply.GetImages())...)
			return err
		}))
		return rows, err
	})
	load := report("import FILE", "Load an OCI or Docker archive on each node", imageHeader, func(ctx context.Context, args []string) (rows []imageRow, err error) {
		err = c.onEach(ctx, func(ctx context.Context, s *session) error {
			images, err := upload(ctx, s, args[0])
			rows = append(rows, imageRows(s, images)...)
			return err
		})
		return rows, err
	})
	return group(&cobra.Command{Use: "images", Short: "Manage container images"}, list, load)
}

func upload(ctx context.Context, s *session, path string) ([]*nodev1.Image, error) {
	archive, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	stream, err := s.ImportImages(ctx)
	if err != nil {
		return nil, err
	}
	if err := sendChunks(archive, func(chunk []byte) error { return stream.Send(&nodev1.ImportImagesRequest{Chunk: chunk}) }); err != nil {
		return nil, err
	}
	reply, err := stream.CloseAndRecv()
	return reply.GetImages(), err
}
