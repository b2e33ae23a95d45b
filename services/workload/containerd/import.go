package containerd

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"

	"github.com/keelson-os/keelson/base/layout"
)

const (
	// importLabel is on the lease of an import.
	importLabel = "io.keelson.import"
	// finishTimeout bounds what must go on after the caller has hung up.
	finishTimeout = 2 * time.Minute
)

// Import loads the named images of an archive, and keeps them until [Store.Remove]. No name changes before
// every image has been checked and unpacked, so an archive that is refused changes nothing.
func (s Store) Import(ctx context.Context, archive io.Reader) ([]Image, error) {
	client, err := s.Socket.dial()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var imported []Image
	err = stage(ctx, client, archive, func(ctx context.Context, staged []images.Image) error {
		if err := labelAsImported(staged); err != nil {
			return err
		}
		imported = describe(ctx, client, staged)
		return s.nameAndRecord(ctx, client, staged)
	})
	if err != nil {
		return nil, err
	}
	return imported, nil
}

func labelAsImported(staged []images.Image) error {
	for i, image := range staged {
		if image.Name == layout.PauseImage {
			return refuse("%s is the node's own, and cannot be replaced", image.Name)
		}
		staged[i].Labels = importedLabels(image)
	}
	return nil
}

func importedLabels(image images.Image) map[string]string {
	return map[string]string{pinnedLabel: pinnedValue, importedLabel: image.Target.Digest.String()}
}

func (s Store) nameAndRecord(ctx context.Context, client *containerd.Client, staged []images.Image) error {
	return s.editRecord(func(r record) error {
		for _, image := range staged {
			if err := putWithAlias(ctx, client, image); err != nil {
				return err
			}
		}
		return r.refresh(ctx, client)
	})
}

// stage stores, checks and unpacks the images of an archive, and then calls keep to give them their names.
// Whatever has no name afterwards is collected.
func stage(
	ctx context.Context, client *containerd.Client, archive io.Reader, keep func(context.Context, []images.Image) error,
) (err error) {
	lease, err := client.LeasesService().Create(ctx, leases.WithID("import-"+rand.Text()),
		leases.WithLabel(importLabel, "true"), leases.WithExpiration(24*time.Hour))
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
		defer cancel()
		var how []leases.DeleteOpt
		if err != nil {
			how = append(how, leases.SynchronousDelete)
		}
		_ = client.LeasesService().Delete(ctx, lease, how...) // or else it goes when containerd next starts
	}()
	ctx = leases.WithLease(ctx, lease.ID)
	in := &intake{Store: client.ContentStore(), id: lease.ID, sizes: map[digest.Digest]int64{}}
	index, err := in.read(ctx, archive)
	if err != nil {
		return err
	}
	staged, err := in.named(ctx, index)
	if err != nil {
		return err
	}
	prepared := map[digest.Digest]bool{}
	for _, image := range staged {
		if prepared[image.Target.Digest] {
			continue
		}
		if err := in.prepare(ctx, client, image); err != nil {
			return err
		}
		prepared[image.Target.Digest] = true
	}
	// A caller who hangs up now must not leave half of the names given.
	naming, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	return keep(naming, staged)
}

// dropStaged frees the space of imports that a restart or a power cut has broken off.
func (s Store) dropStaged(ctx context.Context) error {
	client, err := s.Socket.dial()
	if err != nil {
		return err
	}
	defer client.Close()
	left, err := client.LeasesService().List(ctx, fmt.Sprintf("labels.%q", importLabel))
	if err != nil {
		return err
	}
	var errs []error
	for _, lease := range left {
		errs = append(errs, client.LeasesService().Delete(ctx, lease, leases.SynchronousDelete))
	}
	return errors.Join(errs...)
}

// put gives an image its name, in place of any that had it.
func put(ctx context.Context, client *containerd.Client, image images.Image) error {
	_, err := client.ImageService().Create(ctx, image)
	if errdefs.IsAlreadyExists(err) {
		_, err = client.ImageService().Update(ctx, image, "target", "labels")
	}
	if err != nil {
		return fmt.Errorf("name %s: %w", image.Name, err)
	}
	return nil
}

// putWithAlias also lets pods ask for the image by its digest, as a pull does.
func putWithAlias(ctx context.Context, client *containerd.Client, image images.Image) error {
	if err := put(ctx, client, image); err != nil {
		return err
	}
	name := aliasOf(image.Name, image.Target.Digest)
	if name == "" {
		return nil
	}
	alias := images.Image{Name: name, Target: image.Target, Labels: map[string]string{aliasLabel: "true"}}
	if _, err := client.ImageService().Create(ctx, alias); err != nil && !errdefs.IsAlreadyExists(err) {
		return fmt.Errorf("name %s: %w", name, err)
	}
	return nil
}

// ensurePause imports the sandbox image, so that no registry is needed to run a pod.
// That is dozens of synced writes, which are spared while the same archive is there and unpacked.
func (s Store) ensurePause(ctx context.Context) error {
	archive, err := os.ReadFile(s.PauseArchive)
	if err != nil {
		return err
	}
	client, err := s.Socket.dial()
	if err != nil {
		return err
	}
	defer client.Close()
	sum := fmt.Sprintf("%x", sha256.Sum256(archive))
	if image, err := client.GetImage(ctx, layout.PauseImage); err == nil && image.Labels()[archiveLabel] == sum {
		if unpacked, err := image.IsUnpacked(ctx, snapshotter); unpacked && err == nil {
			return nil
		}
	}
	return stage(ctx, client, bytes.NewReader(archive), func(ctx context.Context, staged []images.Image) error {
		staged[0].Labels = map[string]string{pinnedLabel: pinnedValue, archiveLabel: sum}
		return put(ctx, client, staged[0])
	})
}
