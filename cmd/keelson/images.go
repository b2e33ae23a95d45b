package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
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
	return []string{
		r.Node,
		r.Name,
		fmt.Sprintf("%.19s", r.Digest),
		fmt.Sprintf("%.1f MB", float64(r.Size)/1e6),
		fmt.Sprint(r.Pinned),
	}
}

func imageRows(s *session, images []*nodev1.Image) (rows []imageRow) {
	for _, image := range images {
		rows = append(
			rows,
			imageRow{s.node.Name, image.GetName(), image.GetDigest(), image.GetSize(), image.GetPinned()},
		)
	}
	return rows
}

func (c *cli) images() *cobra.Command {
	list := report(
		"list",
		"List the container images on each node",
		imageHeader,
		func(ctx context.Context, _ []string) (rows []imageRow, err error) {
			err = c.onEach(ctx, bounded(func(ctx context.Context, s *session) error {
				reply, err := s.ListImages(ctx, &nodev1.ListImagesRequest{})
				rows = append(rows, imageRows(s, reply.GetImages())...)
				return err
			}))
			return rows, err
		},
	)
	load := report("import FILE", "Load an OCI or Docker archive on each node; - is standard input", imageHeader,
		c.importImages)
	remove := report("remove IMAGE...", "Remove images from each node", imageHeader, c.removeImages)
	return group(&cobra.Command{Use: "images", Short: "Manage container images"}, list, load, remove)
}

func (c *cli) importImages(ctx context.Context, args []string) (rows []imageRow, err error) {
	nodes, err := c.targets(ctx)
	if err != nil {
		return nil, err
	}
	archive, err := openImageArchive(args[0], len(nodes))
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	var errs []error
	for _, node := range nodes {
		errs = append(errs, c.on(ctx, node, func(ctx context.Context, s *session) error {
			images, err := upload(ctx, s, archive)
			rows = append(rows, imageRows(s, images)...)
			return err
		}))
	}
	return rows, errors.Join(errs...)
}

func upload(ctx context.Context, s *session, archive imageArchive) ([]*nodev1.Image, error) {
	content, err := archive.read()
	if err != nil {
		return nil, err
	}
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	stream, err := s.ImportImages(ctx)
	if err != nil {
		return nil, err
	}
	send := func(chunk []byte) error { return stream.Send(&nodev1.ImportImagesRequest{Chunk: chunk}) }
	if err := sendChunks(content, send); err != nil {
		return nil, archive.unreadable(err)
	}
	reply, err := stream.CloseAndRecv()
	return reply.GetImages(), err
}

// removeImages asks every node what would go, and removes that where the user agrees.
// A node that does not answer keeps its images, and the command then fails.
func (c *cli) removeImages(ctx context.Context, names []string) ([]imageRow, error) {
	nodes, err := c.targets(ctx)
	if err != nil {
		return nil, err
	}
	var (
		plan    []imageRow
		errs    []error
		unknown = slices.Clone(names)
	)
	for _, node := range nodes {
		errs = append(errs, c.on(ctx, node, func(ctx context.Context, s *session) error {
			reply, err := askRemoval(ctx, s, &nodev1.RemoveImagesRequest{Names: names, DryRun: true})
			if err != nil {
				return err
			}
			plan = append(plan, imageRows(s, reply.GetImages())...)
			unknown = slices.DeleteFunc(unknown, func(n string) bool { return !slices.Contains(reply.GetUnknown(), n) })
			return nil
		}))
	}
	unasked := errors.Join(errs...)
	if len(unknown) > 0 && unasked != nil {
		return nil, fmt.Errorf("%w\nnothing was removed", unasked)
	} else if len(unknown) > 0 {
		return nil, fmt.Errorf(`there is no image %s, so nothing was removed; see "keelson images list"`, unknown[0])
	}
	if err := writeTable(os.Stderr, imageHeader, plan); err != nil {
		return nil, err
	}
	if unasked != nil {
		progress("Some nodes could not be asked, and will keep their images.")
	}
	const consequence = "removes the images above; pods cannot start from one until it is imported or pulled again"
	if err := c.confirm(ctx, consequence); err != nil {
		return nil, errors.Join(unasked, err)
	}
	removed, err := c.removePlanned(ctx, nodes, plan)
	if len(removed) > 0 {
		progress("These were removed:")
	}
	return removed, errors.Join(unasked, err)
}

func (c *cli) removePlanned(ctx context.Context, nodes []state.Node, plan []imageRow) (removed []imageRow, err error) {
	var errs []error
	for _, node := range nodes {
		request := &nodev1.RemoveImagesRequest{}
		for _, row := range plan {
			if row.Node == node.Name {
				request.Names = append(request.Names, row.Name)
			}
		}
		if len(request.GetNames()) == 0 {
			continue
		}
		errs = append(errs, c.on(ctx, node, func(ctx context.Context, s *session) error {
			reply, err := askRemoval(ctx, s, request)
			removed = append(removed, imageRows(s, reply.GetImages())...)
			return err
		}))
	}
	return removed, errors.Join(errs...)
}

// removalTimeout is more than a node's own deadline, within which it deletes the layers' files.
const removalTimeout = 3 * time.Minute

func askRemoval(
	ctx context.Context, s *session, request *nodev1.RemoveImagesRequest,
) (*nodev1.RemoveImagesResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	reply, err := s.RemoveImages(ctx, request)
	if status.Code(err) == codes.Unimplemented {
		return nil, fmt.Errorf("its release, %s, cannot remove images; upgrade it first", s.status.GetVersion())
	}
	return reply, err
}
