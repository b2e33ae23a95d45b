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
		return "", s.unavailable(containerdService)
	}
	return socket, nil
}

func (s *server) ListImages(ctx context.Context, _ *nodev1.ListImagesRequest) (*nodev1.ListImagesResponse, error) {
	socket, err := s.containerd()
	if err != nil {
		return nil, err
	}
	images, err := socket.Store().List(ctx)
	if err != nil {
		return nil, err
	}
	return &nodev1.ListImagesResponse{Images: toImages(images)}, nil
}

func (s *server) ImportImages(stream nodev1.Node_ImportImagesServer) error {
	socket, err := s.containerd()
	if err != nil {
		return err
	}
	archive := readMessages(nil, stream.Recv, (*nodev1.ImportImagesRequest).GetChunk)
	images, err := socket.Store().Import(stream.Context(), archive)
	if errors.Is(err, containerd.ErrBadArchive) {
		return invalid(err)
	}
	if err != nil {
		return runtimeFailure(err)
	}
	return stream.SendAndClose(&nodev1.ImportImagesResponse{Images: toImages(images)})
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
		return nil, invalid(err)
	}
	if err != nil {
		return nil, runtimeFailure(err)
	}
	return &nodev1.RemoveImagesResponse{Images: toImages(removal.Images), Unknown: removal.Unknown}, nil
}

func toImages(images []containerd.Image) []*nodev1.Image {
	var rows []*nodev1.Image
	for _, image := range images {
		rows = append(rows, &nodev1.Image{
			Name:   image.Name,
			Digest: image.Digest,
			Size:   image.Size,
			Pinned: image.Pinned,
		})
	}
	return rows
}
