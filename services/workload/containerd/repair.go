package containerd

import (
	"context"
	"fmt"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// unpackedLabel, on an image's configuration, keeps its top layer from being collected.
const unpackedLabel = "containerd.io/gc.ref.snapshot." + snapshotter

// discard has a damaged blob pulled again when it is next needed. A layer is unpacked again, and its containers
// are replaced.
func (s scrub) discard(ctx context.Context, image images.Image, f flaw) error {
	if f.blob != "" {
		return s.discardBlob(ctx, image, f.blob)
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

func (s scrub) discardBlob(ctx context.Context, image images.Image, blob digest.Digest) error {
	names, err := s.ImageService().List(ctx, "target.digest=="+image.Target.Digest.String())
	if err != nil {
		return err
	}
	if err := deleteNames(ctx, s.Client, names); err != nil {
		return err
	}
	if err := s.ContentStore().Delete(ctx, blob); err != nil && !errdefs.IsNotFound(err) {
		return err
	}
	// Until then the damaged file is still there, and an import or a pull would take it for its own.
	return collect(ctx, s.Client)
}

// abandon has containerd collect a layer, by taking away all that holds it. containerd refuses to simply remove a
// layer that has had a child collected.
func (s scrub) abandon(ctx context.Context, layer string) error {
	parents, store := map[string]string{}, s.ContentStore()
	var containers []string
	err := s.SnapshotService(snapshotter).Walk(ctx, func(_ context.Context, info snapshots.Info) error {
		parents[info.Name] = info.Parent
		if info.Kind == snapshots.KindActive {
			containers = append(containers, info.Name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	builtOn := func(name string) bool {
		for name != "" && name != layer {
			name = parents[name]
		}
		return name == layer
	}
	err = store.Walk(ctx, func(blob content.Info) (err error) {
		if builtOn(blob.Labels[unpackedLabel]) {
			_, err = store.Update(ctx, content.Info{Digest: blob.Digest}, "labels."+unpackedLabel)
		}
		return err
	})
	if err != nil {
		return err
	}
	client := cri.NewRuntimeServiceClient(s.Conn().(grpc.ClientConnInterface))
	for _, id := range containers {
		if !builtOn(id) {
			continue
		}
		// The ID is a container's or a sandbox's, and neither call minds an ID that it does not know.
		if _, err := client.RemoveContainer(ctx, &cri.RemoveContainerRequest{ContainerId: id}); err != nil {
			return err
		}
		if _, err := client.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: id}); err != nil {
			return err
		}
	}
	return collect(ctx, s.Client)
}
