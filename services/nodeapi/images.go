package nodeapi

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/services/runtime"
)

func (s *server) containerd() (runtime.Socket, error) {
	if s.api.Containerd == nil {
		return "", status.Error(codes.FailedPrecondition, "this node has no container runtime")
	}
	socket, ok := s.api.Containerd.Peek(s.service)
	if !ok {
		return "", s.unavailable("containerd")
	}
	return socket, nil
}

func (s *server) ListImages(ctx context.Context, _ *nodev1.ListImagesRequest) (*nodev1.ListImagesResponse, error) {
	socket, err := s.containerd()
	if err != nil {
		return nil, err
	}
	images, err := socket.Images(ctx)
	return &nodev1.ListImagesResponse{Images: toMessages(images)}, err
}

func (s *server) ImportImages(stream nodev1.Node_ImportImagesServer) error {
	socket, err := s.containerd()
	if err != nil {
		return err
	}
	images, err := socket.Import(stream.Context(), &chunks{next: func() ([]byte, error) { m, err := stream.Recv(); return m.GetChunk(), err }})
	if errors.Is(err, runtime.ErrBadArchive) {
		return status.Error(codes.InvalidArgument, valid(err.Error()))
	} else if err != nil {
		return err
	}
	return stream.SendAndClose(&nodev1.ImportImagesResponse{Images: toMessages(images)})
}

// chunks reads a stream's messages as one file.
type chunks struct {
	next func() ([]byte, error)
	rest []byte
}

func (c *chunks) Read(p []byte) (n int, err error) {
	for len(c.rest) == 0 {
		if c.rest, err = c.next(); err != nil {
			return 0, err
		}
	}
	n = copy(p, c.rest)
	c.rest = c.rest[n:]
	return n, nil
}

func toMessages(images []runtime.Image) (out []*nodev1.Image) {
	for _, image := range images {
		out = append(out, &nodev1.Image{Name: image.Name, Digest: image.Digest, Size: image.Size, Pinned: image.Pinned})
	}
	return out
}
