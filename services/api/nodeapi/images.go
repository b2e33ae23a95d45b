package nodeapi

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/services/workload/containerd"
)

func (s *server) containerd() (containerd.Socket, error) {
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
	images, err := socket.Store().List(ctx)
	return &nodev1.ListImagesResponse{Images: toMessages(images)}, err
}

func (s *server) ImportImages(stream nodev1.Node_ImportImagesServer) error {
	socket, err := s.containerd()
	if err != nil {
		return err
	}
	archive := &chunks{next: func() ([]byte, error) {
		message, err := stream.Recv()
		return message.GetChunk(), err
	}}
	images, err := socket.Store().Import(stream.Context(), archive)
	if errors.Is(err, containerd.ErrBadArchive) {
		return withStatus(codes.InvalidArgument, err)
	} else if err != nil {
		return runtimeFailure(err)
	}
	return stream.SendAndClose(&nodev1.ImportImagesResponse{Images: toMessages(images)})
}

func (s *server) RemoveImages(
	ctx context.Context, request *nodev1.RemoveImagesRequest,
) (*nodev1.RemoveImagesResponse, error) {
	socket, err := s.containerd()
	if err != nil {
		return nil, err
	}
	removal, err := socket.Store().Remove(ctx, request.GetNames(), request.GetDryRun())
	if errors.Is(err, containerd.ErrNeeded) {
		return nil, withStatus(codes.InvalidArgument, err)
	} else if err != nil {
		return nil, runtimeFailure(err)
	}
	return &nodev1.RemoveImagesResponse{Images: toMessages(removal.Images), Unknown: removal.Unknown}, nil
}

// chunks reads a stream's messages as one file.
type chunks struct {
	next func() ([]byte, error)
	rest []byte
	// err is kept, because a stream that has broken must not seem to end well when it is read again.
	err error
}

func (c *chunks) Read(p []byte) (int, error) {
	for len(c.rest) == 0 {
		if c.err != nil {
			return 0, c.err
		}
		c.rest, c.err = c.next()
	}
	n := copy(p, c.rest)
	c.rest = c.rest[n:]
	return n, nil
}

func toMessages(images []containerd.Image) (out []*nodev1.Image) {
	for _, image := range images {
		out = append(out, &nodev1.Image{Name: image.Name, Digest: image.Digest, Size: image.Size, Pinned: image.Pinned})
	}
	return out
}
