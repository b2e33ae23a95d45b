package nodeapi

import (
	"slices"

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
	var profile []byte
	err := wanted.Check()
	if err != nil {
		return withStatus(codes.InvalidArgument, err)
	}
	switch process := request.GetProcess(); process {
	case "init":
		profile, err = wanted.Take(stream.Context())
	case etcd.Name, containerd.ProcessName, kubernetes.Name:
		profile, err = wanted.From(stream.Context(), process)
	default:
		return status.Errorf(
			codes.NotFound,
			"there is no process %q; there are: init, %s, %s, %s",
			process,
			etcd.Name,
			containerd.ProcessName,
			kubernetes.Name,
		)
	}
	if err != nil {
		return withStatus(codes.FailedPrecondition, err)
	}
	for chunk := range slices.Chunk(profile, 256<<10) {
		if err := stream.Send(&nodev1.ProfileResponse{Chunk: chunk}); err != nil {
			return err
		}
	}
	return nil
}
