package containerd

import (
	"context"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/keelson-os/keelson/base/layout"
)

const snapshotter = "overlayfs"

// The labels of an image's name.
const (
	// pinnedLabel keeps the kubelet from collecting the image, under any of its names.
	pinnedLabel, pinnedValue = "io.cri-containerd.pinned", "pinned"
	// importedLabel holds the digest that was imported. A pull may since have given the name another.
	importedLabel = "io.keelson.imported"
	// aliasLabel is on the NAME@DIGEST that an import adds to a tag. It is not pinned itself, so an image
	// whose tag has been imported again can be collected.
	aliasLabel = "io.keelson.alias"
	// archiveLabel holds the hash of the archive that the pause image came from.
	archiveLabel = "io.keelson.archive"
)

// An Image is a named container image on the node.
type Image struct {
	Name, Digest string
	Size         int64
	Pinned       bool
}

// A Store is a node's images.
type Store struct {
	Socket Socket
	// Record is the file that lists the imported images, and PauseArchive the one that holds the sandbox image.
	Record, PauseArchive string
	// Root is containerd's directory.
	Root string
}

// Store returns the images of the containerd at the socket.
func (s Socket) Store() Store {
	return Store{
		Socket:       s,
		Record:       layout.ImportedImages,
		PauseArchive: layout.PauseArchive,
		Root:         layout.ContainerdRoot,
	}
}

func (s Socket) dial() (*containerd.Client, error) {
	return containerd.New(string(s), containerd.WithDefaultNamespace("k8s.io"),
		containerd.WithDefaultPlatform(platforms.Default()))
}

// CRI returns a connection for the Container Runtime Interface. The caller closes it.
func (s Socket) CRI() (*grpc.ClientConn, error) {
	return grpc.NewClient("unix://"+string(s), grpc.WithTransportCredentials(insecure.NewCredentials()))
}

// List returns the images by name.
func (s Store) List(ctx context.Context) ([]Image, error) {
	client, err := s.Socket.dial()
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

// isID reports whether a name is the second one that CRI gives to every image: the digest of its configuration.
func isID(name string) bool { return strings.HasPrefix(name, "sha256:") }

func describe(ctx context.Context, client *containerd.Client, all []images.Image) []Image {
	pinned := map[digest.Digest]bool{}
	for _, image := range all {
		pinned[image.Target.Digest] = pinned[image.Target.Digest] || image.Labels[pinnedLabel] == pinnedValue
	}
	var out []Image
	for _, image := range all {
		if isID(image.Name) {
			continue
		}
		size, _ := containerd.NewImage(client, image).Size(ctx) // unknown while it is being pulled
		out = append(out, Image{
			Name:   image.Name,
			Digest: image.Target.Digest.String(),
			Size:   max(size, 0),
			Pinned: pinned[image.Target.Digest],
		})
	}
	return out
}

// collect has containerd delete now the blobs and layers that nothing holds.
func collect(ctx context.Context, client *containerd.Client) error {
	lease, err := client.LeasesService().Create(ctx, leases.WithRandomID())
	if err != nil {
		return err
	}
	return client.LeasesService().Delete(ctx, lease, leases.SynchronousDelete)
}
