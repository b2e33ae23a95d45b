package nodeapi

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/workload/containerd"
	"github.com/keelson-os/keelson/services/workload/kubernetes"
)

func (s *server) Profile(request *nodev1.ProfileRequest, stream nodev1.Node_ProfileServer) error {
	wanted := process.ProfileRequest{Kind: request.GetKind(), Duration: request.GetDuration().AsDuration()}
	if err := wanted.Check(); err != nil {
		return invalid(err)
	}
	profile, err := takeProfile(stream.Context(), request.GetProcess(), wanted)
	if err != nil {
		return refusal(err)
	}
	for chunk := range slices.Chunk(profile, chunkSize) {
		if err := stream.Send(&nodev1.ProfileResponse{Chunk: chunk}); err != nil {
			return err
		}
	}
	return nil
}

func takeProfile(ctx context.Context, name string, wanted process.ProfileRequest) ([]byte, error) {
	children := []string{etcd.Name, containerd.ProcessName, kubernetes.Name}
	switch {
	case name == "init":
		return wanted.Take(ctx)
	case slices.Contains(children, name):
		return wanted.From(ctx, name)
	default:
		const format = "there is no process %q; there are: init, %s"
		return nil, status.Errorf(codes.NotFound, format, name, strings.Join(children, ", "))
	}
}
