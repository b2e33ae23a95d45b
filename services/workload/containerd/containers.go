package containerd

import (
	"cmp"
	"context"
	"slices"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// Containers lists the containers of all pods.
func (s Socket) Containers(ctx context.Context) (rows []*nodev1.Container, err error) {
	conn, err := s.CRI()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	reply, err := cri.NewRuntimeServiceClient(conn).ListContainers(ctx, &cri.ListContainersRequest{})
	if err != nil {
		return nil, err
	}
	for _, c := range reply.GetContainers() {
		rows = append(rows, &nodev1.Container{
			Id:        c.GetId()[:min(len(c.GetId()), 12)],
			Namespace: c.GetLabels()["io.kubernetes.pod.namespace"],
			Pod:       c.GetLabels()["io.kubernetes.pod.name"],
			Name:      c.GetMetadata().GetName(),
			State:     strings.ToLower(strings.TrimPrefix(c.GetState().String(), "CONTAINER_")),
			Restarts:  int32(c.GetMetadata().GetAttempt()),
			Image:     cmp.Or(c.GetImage().GetUserSpecifiedImage(), c.GetImage().GetImage()),
		})
	}
	slices.SortFunc(rows, func(a, b *nodev1.Container) int {
		return slices.Compare([]string{a.Namespace, a.Pod, a.Name, a.Id}, []string{b.Namespace, b.Pod, b.Name, b.Id})
	})
	return rows, nil
}
