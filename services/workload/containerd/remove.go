package containerd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"

	"github.com/keelson-os/keelson/base/layout"
)

// ErrNeeded is the error for an image that cannot be removed.
var ErrNeeded = errors.New("every pod needs it")

// A Removal is what goes when some names are removed.
type Removal struct {
	// Images has the lost ones too, which have no size.
	Images []Image
	// Unknown are the names, as they were given, of which the node knows nothing.
	Unknown []string
}

// Remove removes images by name, and forgets lost ones. With dryRun it only says what would go.
// A running container keeps its layers until it is removed itself.
func (s Store) Remove(ctx context.Context, names []string, dryRun bool) (Removal, error) {
	client, err := s.Socket.dial()
	if err != nil {
		return Removal{}, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	var removal Removal
	err = s.editRecord(func(r record) error {
		var going []images.Image
		removal, going, err = planRemoval(ctx, client, names, r)
		if err != nil || dryRun {
			return err
		}
		if err := deleteNames(ctx, client, going); err != nil {
			return err
		}
		for _, image := range removal.Images {
			delete(r, image.Name)
		}
		return nil
	})
	if err != nil || dryRun {
		return removal, err
	}
	return removal, collect(ctx, client)
}

// planRemoval also returns the names that containerd is to delete.
func planRemoval(
	ctx context.Context, client *containerd.Client, names []string, r record,
) (Removal, []images.Image, error) {
	all, err := client.ImageService().List(ctx)
	if err != nil {
		return Removal{}, nil, err
	}
	asked, unknown := resolve(names, all, r)
	removal := Removal{Unknown: unknown}
	if slices.Contains(asked, layout.PauseImage) {
		return removal, nil, fmt.Errorf("%s cannot be removed: %w", layout.PauseImage, ErrNeeded)
	}
	going := withDependants(asked, all)
	removal.Images = describe(ctx, client, going)
	for _, name := range asked {
		if !slices.ContainsFunc(going, hasName(name)) { // it is lost, and only in the record
			removal.Images = append(removal.Images, Image{Name: name, Digest: r[name].Digest})
		}
	}
	return removal, going, nil
}

func deleteNames(ctx context.Context, client *containerd.Client, all []images.Image) error {
	for _, image := range all {
		if err := client.ImageService().Delete(ctx, image.Name); err != nil && !errdefs.IsNotFound(err) {
			return fmt.Errorf("remove %s: %w", image.Name, err)
		}
	}
	return nil
}

func hasName(name string) func(images.Image) bool {
	return func(image images.Image) bool { return image.Name == name }
}

// resolve takes each name as the node lists it, or else as a pod would mean it.
func resolve(names []string, all []images.Image, r record) (known, unknown []string) {
	has := func(name string) bool {
		_, recorded := r[name]
		return recorded || !isID(name) && slices.ContainsFunc(all, hasName(name))
	}
	for _, name := range names {
		meant := []string{name}
		if !has(name) {
			meant, _ = fullNames(name) // a malformed name matches no image
			meant = slices.DeleteFunc(meant, func(full string) bool { return !has(full) })
		}
		known = append(known, meant...)
		if len(meant) == 0 {
			unknown = append(unknown, name)
		}
	}
	slices.Sort(known)
	return slices.Compact(known), unknown
}

// withDependants returns the images of some names, and those names that were there only for their sake:
// NAME@DIGEST for a tag, and CRI's ID for the image. These would keep its layers on the disk.
func withDependants(names []string, all []images.Image) []images.Image {
	going, wanted := map[string]bool{}, map[string]bool{}
	for _, image := range all {
		alias := aliasOf(image.Name, image.Target.Digest)
		if slices.Contains(names, image.Name) {
			going[image.Name], going[alias] = true, true
		} else {
			wanted[alias] = true
			wanted[image.Name] = wanted[image.Name] || isImported(image)
		}
	}
	var out []images.Image
	dropped, kept := map[digest.Digest]bool{}, map[digest.Digest]bool{}
	for _, image := range all {
		switch {
		case slices.Contains(names, image.Name), going[image.Name] && !wanted[image.Name]:
			out = append(out, image)
			dropped[image.Target.Digest] = true
		case !isID(image.Name):
			kept[image.Target.Digest] = true
		}
	}
	for _, image := range all {
		if isID(image.Name) && dropped[image.Target.Digest] && !kept[image.Target.Digest] {
			out = append(out, image)
		}
	}
	return out
}
