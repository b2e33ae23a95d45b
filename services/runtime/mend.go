package runtime

import (
	"context"
	"errors"
	"fmt"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// unpackedLabel, on an image's configuration, keeps its top layer from being collected.
const unpackedLabel = "containerd.io/gc.ref.snapshot." + snapshotter

// discard has a damaged blob pulled again when it is next needed. A layer is unpacked again, and its containers are made anew.
func (s scrub) discard(ctx context.Context, image images.Image, f flaw) error {
	if f.blob != "" {
		all, err := s.ImageService().List(ctx, "target.digest=="+image.Target.Digest.String())
		for _, name := range all {
			err = errors.Join(err, s.ImageService().Delete(ctx, name.Name))
		}
		return errors.Join(err, s.ContentStore().Delete(ctx, f.blob))
	}
	for range 5 { // the kubelet may make a container on it meanwhile
		if err := s.abandon(ctx, f.snapshot.String()); err != nil {
			return err
		}
		if _, err := s.SnapshotService(snapshotter).Stat(ctx, f.snapshot.String()); errdefs.IsNotFound(err) {
			return containerd.NewImage(s.Client, image).Unpack(ctx, snapshotter)
		}
	}
	return fmt.Errorf("the damaged layer %.19s is still in use", f.snapshot)
}

// abandon has containerd collect a layer, by taking away all that holds it. It refuses to remove one that has had a child collected.
func (s scrub) abandon(ctx context.Context, layer string) error {
	parents, store := map[string]string{}, s.ContentStore()
	var containers []string
	err := s.SnapshotService(snapshotter).Walk(ctx, func(_ context.Context, info snapshots.Info) error {
		if parents[info.Name] = info.Parent; info.Kind == snapshots.KindActive {
			containers = append(containers, info.Name)
		}
		return nil
	})
	builtOn := func(name string) bool {
		for name != "" && name != layer {
			name = parents[name]
		}
		return name == layer
	}
	err = errors.Join(err, store.Walk(ctx, func(blob content.Info) (err error) {
		if builtOn(blob.Labels[unpackedLabel]) {
			_, err = store.Update(ctx, content.Info{Digest: blob.Digest}, "labels."+unpackedLabel)
		}
		return err
	}))
	client := cri.NewRuntimeServiceClient(s.Conn().(grpc.ClientConnInterface))
	for _, id := range containers {
		if builtOn(id) { // it is a container's or a sandbox's, and neither call minds an ID that it does not know
			_, err1 := client.RemoveContainer(ctx, &cri.RemoveContainerRequest{ContainerId: id})
			_, err2 := client.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: id})
			err = errors.Join(err, err1, err2)
		}
	}
	lease, failure := s.LeasesService().Create(ctx, leases.WithRandomID())
	if failure == nil {
		failure = s.LeasesService().Delete(ctx, lease, leases.SynchronousDelete) // which collects
	}
	return errors.Join(err, failure)
}
