// Package images lists, imports and removes the container images on nodes.
//
// Each function acts on the chosen node, or else on every node. It goes on after a node has failed, and returns what
// the others have answered together with the error.
package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

// removalTimeout is more than a node's own deadline, within which it deletes the layers' files.
const removalTimeout = 3 * time.Minute

// An Image is one image on one node.
type Image struct {
	Node   string `json:"node"`
	Name   string `json:"name"`
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
	Pinned bool   `json:"pinned"`
}

// Header names the columns of an [Image].
const Header = "NODE IMAGE DIGEST SIZE PINNED"

// Cells returns the image's columns.
func (i Image) Cells() []string {
	return []string{
		i.Node,
		i.Name,
		fmt.Sprintf("%.19s", i.Digest),
		fmt.Sprintf("%.1f MB", float64(i.Size)/1e6),
		strconv.FormatBool(i.Pinned),
	}
}

// onEach collects the images that a call returns for each node.
func onEach(
	ctx context.Context,
	cluster conn.Cluster,
	nodes []state.Node,
	call func(context.Context, *conn.Session) ([]*nodev1.Image, error),
) ([]Image, error) {
	var all []Image
	collect := func(ctx context.Context, s *conn.Session) error {
		images, err := call(ctx, s)
		for _, image := range images {
			all = append(all, Image{
				Node:   s.Node.Name,
				Name:   image.GetName(),
				Digest: image.GetDigest(),
				Size:   image.GetSize(),
				Pinned: image.GetPinned(),
			})
		}
		return err
	}
	var errs []error
	for _, node := range nodes {
		errs = append(errs, cluster.On(ctx, node, collect))
	}
	return all, errors.Join(errs...)
}

// List returns the images that the nodes have.
func List(ctx context.Context, cluster conn.Cluster) ([]Image, error) {
	nodes, err := cluster.Targets(ctx)
	if err != nil {
		return nil, err
	}
	return onEach(ctx, cluster, nodes, func(ctx context.Context, s *conn.Session) ([]*nodev1.Image, error) {
		ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
		defer cancel()
		reply, err := s.ListImages(ctx, &nodev1.ListImagesRequest{})
		return reply.GetImages(), err
	})
}

// Import loads the OCI or Docker archive at path, or for "-" on standard input, and returns its images.
func Import(ctx context.Context, cluster conn.Cluster, path string) ([]Image, error) {
	nodes, err := cluster.Targets(ctx)
	if err != nil {
		return nil, err
	}
	a, err := openArchive(path, len(nodes))
	if err != nil {
		return nil, err
	}
	defer a.Close()
	return onEach(ctx, cluster, nodes, a.upload)
}

func (a archive) upload(ctx context.Context, s *conn.Session) ([]*nodev1.Image, error) {
	content, err := a.read()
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
	if err := conn.SendChunks(content, send); err != nil {
		return nil, a.unreadable(err)
	}
	reply, err := stream.CloseAndRecv()
	return reply.GetImages(), err
}

// Remove asks every node what would go, shows that, and removes it if the user agrees. It removes nothing if one of
// the names is on no node. A node that does not answer keeps its images.
func Remove(ctx context.Context, cluster conn.Cluster, names []string) ([]Image, error) {
	nodes, err := cluster.Targets(ctx)
	if err != nil {
		return nil, err
	}
	plan, unknown, unasked := planRemoval(ctx, cluster, nodes, names)
	if len(unknown) > 0 && unasked != nil {
		return nil, fmt.Errorf("%w\nnothing was removed", unasked)
	}
	if len(unknown) > 0 {
		return nil, fmt.Errorf(`there is no image %s, so nothing was removed; see "keelson images list"`, unknown[0])
	}
	if err := ui.WriteTable(cluster.UI.Writer(), Header, plan); err != nil {
		return nil, err
	}
	if unasked != nil {
		cluster.UI.Progress("Some nodes could not be asked, and will keep their images.")
	}
	const consequence = "removes the images above; pods cannot start from one until it is imported or pulled again"
	if err := cluster.UI.Confirm(ctx, consequence); err != nil {
		return nil, errors.Join(unasked, err)
	}
	removed, err := removePlanned(ctx, cluster, nodes, plan)
	if len(removed) > 0 {
		cluster.UI.Progress("These were removed:")
	}
	return removed, errors.Join(unasked, err)
}

// planRemoval returns the images that would go, and the names that no node which has answered knows.
func planRemoval(
	ctx context.Context, cluster conn.Cluster, nodes []state.Node, names []string,
) (plan []Image, unknown []string, err error) {
	unknown = slices.Clone(names)
	plan, err = onEach(ctx, cluster, nodes, func(ctx context.Context, s *conn.Session) ([]*nodev1.Image, error) {
		reply, err := askRemoval(ctx, s, &nodev1.RemoveImagesRequest{Names: names, DryRun: true})
		if err != nil {
			return nil, err
		}
		unknown = slices.DeleteFunc(unknown, func(n string) bool { return !slices.Contains(reply.GetUnknown(), n) })
		return reply.GetImages(), nil
	})
	return plan, unknown, err
}

func removePlanned(ctx context.Context, cluster conn.Cluster, nodes []state.Node, plan []Image) ([]Image, error) {
	namesOn := map[string][]string{}
	for _, image := range plan {
		namesOn[image.Node] = append(namesOn[image.Node], image.Name)
	}
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n state.Node) bool { return len(namesOn[n.Name]) == 0 })
	return onEach(ctx, cluster, nodes, func(ctx context.Context, s *conn.Session) ([]*nodev1.Image, error) {
		reply, err := askRemoval(ctx, s, &nodev1.RemoveImagesRequest{Names: namesOn[s.Node.Name]})
		return reply.GetImages(), err
	})
}

func askRemoval(
	ctx context.Context, s *conn.Session, request *nodev1.RemoveImagesRequest,
) (*nodev1.RemoveImagesResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	reply, err := s.RemoveImages(ctx, request)
	if status.Code(err) == codes.Unimplemented {
		return nil, fmt.Errorf("its release, %s, cannot remove images; upgrade it first", s.LastStatus.GetVersion())
	}
	return reply, err
}
