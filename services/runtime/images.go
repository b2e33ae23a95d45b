package runtime

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/platforms"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	snapshotter = "overlayfs"
	pinnedLabel = "io.cri-containerd.pinned"
	// archiveLabel holds the hash of the archive that an image came from.
	archiveLabel = "io.keelson.archive"
)

// ErrBadArchive marks an archive that cannot be imported.
var ErrBadArchive = errors.New("not a usable OCI or Docker archive")

// An Image is a named container image on the node.
type Image struct {
	Name, Digest string
	Size         int64
	Pinned       bool
}

func (s Socket) dial() (*containerd.Client, error) {
	return containerd.New(string(s), containerd.WithDefaultNamespace("k8s.io"), containerd.WithDefaultPlatform(platforms.Default()))
}

// CRI returns a connection for that API. The caller closes it.
func (s Socket) CRI() (*grpc.ClientConn, error) {
	return grpc.NewClient("unix://"+string(s), grpc.WithTransportCredentials(insecure.NewCredentials()))
}

// Import loads and unpacks the named images in an archive.
func (s Socket) Import(ctx context.Context, archive io.Reader) ([]Image, error) {
	return s.load(ctx, archive, nil)
}

func (s Socket) load(ctx context.Context, archive io.Reader, labels map[string]string) ([]Image, error) {
	client, err := s.dial()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	plain, err := compression.DecompressStream(archive)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadArchive, err)
	}
	defer plain.Close()
	// An OCI archive may carry a bare tag, which names nothing that a pod could ask for.
	fullNamesOnly := containerd.WithImageRefTranslator(func(ref string) string {
		if strings.Contains(ref, "/") {
			return ref
		}
		return ""
	})
	imported, err := client.Import(ctx, plain, containerd.WithImageLabels(labels), fullNamesOnly)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadArchive, err)
	}
	if len(imported) == 0 {
		return nil, fmt.Errorf("%w: no image in it has a name; save it by name and tag", ErrBadArchive)
	}
	for _, image := range imported {
		if err := containerd.NewImage(client, image).Unpack(ctx, snapshotter); err != nil {
			// A name without usable layers would fail every pod that uses it.
			return nil, errors.Join(fmt.Errorf("%w: unpack %s for %s: %w", ErrBadArchive, image.Name, platforms.DefaultString(), err),
				client.ImageService().Delete(context.WithoutCancel(ctx), image.Name))
		}
	}
	return describe(ctx, client, imported), nil
}

// holds reports whether an image is from the archive with that hash, and ready to run.
func (s Socket) holds(ctx context.Context, name, archive string) bool {
	client, err := s.dial()
	if err != nil {
		return false
	}
	defer client.Close()
	image, err := client.GetImage(ctx, name)
	if err != nil || image.Labels()[archiveLabel] != archive {
		return false
	}
	unpacked, err := image.IsUnpacked(ctx, snapshotter)
	return unpacked && err == nil
}

// Images lists the images by name.
func (s Socket) Images(ctx context.Context) ([]Image, error) {
	client, err := s.dial()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	all, err := client.ImageService().List(ctx)
	if err != nil {
		return nil, err
	}
	return describe(ctx, client, all), nil
}

func describe(ctx context.Context, client *containerd.Client, all []images.Image) []Image {
	var out []Image
	for _, image := range all {
		if strings.HasPrefix(image.Name, "sha256:") { // CRI's second name for every image
			continue
		}
		size, _ := containerd.NewImage(client, image).Size(ctx) // unknown while it is being pulled
		out = append(out, Image{image.Name, image.Target.Digest.String(), max(size, 0), image.Labels[pinnedLabel] != ""})
	}
	return out
}
