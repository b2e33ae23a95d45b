package containerd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// named returns the images to which an archive's index gives names, sorted by their full names.
func (in *intake) named(ctx context.Context, index ocispec.Descriptor) ([]images.Image, error) {
	text, err := content.ReadBlob(ctx, in, index)
	if err != nil {
		return nil, fmt.Errorf("read the archive's index: %w", err)
	}
	var parsed ocispec.Index
	if err := json.Unmarshal(text, &parsed); err != nil {
		return nil, refuse("its index is damaged: %w", err)
	}
	candidates := map[string][]ocispec.Descriptor{}
	for _, entry := range parsed.Manifests {
		written := writtenName(entry.Annotations)
		if written == "" {
			continue
		}
		names, err := fullNames(written)
		if err != nil {
			return nil, refuse("%w", err)
		}
		for _, name := range names {
			candidates[name] = append(candidates[name], entry)
		}
	}
	if len(candidates) == 0 {
		return nil, refuse("no image in it has a name; save it by name and tag")
	}
	var all []images.Image
	for _, name := range slices.Sorted(maps.Keys(candidates)) {
		target, err := in.forThisMachine(ctx, name, candidates[name])
		if err != nil {
			return nil, err
		}
		all = append(all, images.Image{Name: name, Target: target})
	}
	return all, nil
}

// forThisMachine picks among the entries that have one name. It goes by what the archive holds, since an
// index also lists the platforms that were not saved.
func (in *intake) forThisMachine(
	ctx context.Context, name string, entries []ocispec.Descriptor,
) (ocispec.Descriptor, error) {
	var (
		machine = platforms.Default()
		best    *ocispec.Platform
		chosen  ocispec.Descriptor
		others  []string
	)
	for _, entry := range entries {
		held, err := in.platforms(ctx, entry)
		if err != nil {
			return chosen, refuse("%s is damaged: %w", name, err)
		}
		for _, p := range held {
			if !machine.Match(p) {
				others = append(others, platforms.Format(p))
			} else if best == nil || !machine.Less(*best, p) {
				best, chosen = &p, entry
			}
		}
	}
	switch {
	case best != nil:
		return chosen, nil
	case len(others) == 0:
		return chosen, refuse("it names %s, but holds no container image for that name", name)
	}
	slices.Sort(others)
	return chosen, refuse("%s is for %s, and this node is %s; build or pull it with --platform %[3]s",
		name, strings.Join(slices.Compact(others), " and "), platforms.DefaultString())
}

// platforms returns the platforms of the images at or under an entry that are in the archive.
func (in *intake) platforms(ctx context.Context, entry ocispec.Descriptor) (held []ocispec.Platform, err error) {
	seen := map[digest.Digest]bool{}
	visit := func(ctx context.Context, blob ocispec.Descriptor) ([]ocispec.Descriptor, error) {
		if !in.holds(blob) || seen[blob.Digest] {
			return nil, nil
		}
		seen[blob.Digest] = true
		if !images.IsConfigType(blob.MediaType) {
			return images.Children(ctx, in, blob)
		}
		p, err := images.ConfigPlatform(ctx, in, blob)
		if err == nil && p.Architecture != "unknown" { // an attestation has that one
			held = append(held, p)
		}
		return nil, err
	}
	err = images.Walk(ctx, images.HandlerFunc(visit), entry)
	return held, err
}

// prepare checks that the archive held all of an image, and unpacks it. Until it has a name, only the
// import's lease holds it.
func (in *intake) prepare(ctx context.Context, client *containerd.Client, image images.Image) error {
	needed := images.FilterPlatforms(images.ChildrenHandler(in), platforms.Default())
	needed = images.LimitManifests(needed, platforms.Default(), 1)
	present := func(ctx context.Context, blob ocispec.Descriptor) ([]ocispec.Descriptor, error) {
		children, err := needed(ctx, blob)
		if err != nil {
			return nil, refuse("%s is damaged: %w", image.Name, err)
		}
		for _, child := range children {
			if !in.holds(child) {
				return nil, refuse("it lacks the blob %.19s of %s; was it copied whole?", child.Digest, image.Name)
			}
		}
		return children, nil
	}
	// The labels make each blob hold its children.
	if err := images.Walk(ctx, images.SetChildrenLabels(in.Store, present), image.Target); err != nil {
		return err
	}
	layers, err := in.layers(ctx, image)
	if err != nil {
		return refuse("%s is damaged: %w", image.Name, err)
	}
	// Unpacking checks a layer, but passes over one that the node has unpacked before.
	for _, l := range layers {
		if _, err := client.SnapshotService(snapshotter).Stat(ctx, l.snapshot.String()); err == nil {
			if err := in.checkLayer(ctx, image.Name, l); err != nil {
				return err
			}
		}
	}
	unpackErr := containerd.NewImage(client, image).Unpack(ctx, snapshotter)
	if unpackErr == nil {
		return nil
	}
	for _, l := range layers { // to tell a damaged archive from a full disk
		if err := in.checkLayer(ctx, image.Name, l); err != nil {
			return err
		}
	}
	return fmt.Errorf("unpack %s: %w", image.Name, unpackErr)
}

// A layer is a blob, with the digests that the image's configuration expects of it.
type layer struct {
	blob ocispec.Descriptor
	// number counts from 1, at the lowest.
	number             int
	unpacked, snapshot digest.Digest
}

func (in *intake) layers(ctx context.Context, image images.Image) ([]layer, error) {
	manifest, err := images.Manifest(ctx, in, image.Target, platforms.Default())
	if err != nil {
		return nil, err
	}
	unpacked, err := images.RootFS(ctx, in, manifest.Config)
	if err != nil {
		return nil, err
	}
	blobs := slices.DeleteFunc(manifest.Layers, func(d ocispec.Descriptor) bool {
		return !images.IsLayerType(d.MediaType)
	})
	if len(blobs) != len(unpacked) {
		return nil, fmt.Errorf("it has %d layers, and its configuration lists %d", len(blobs), len(unpacked))
	}
	var all []layer
	for i, snapshot := range identity.ChainIDs(slices.Clone(unpacked)) {
		if err := unpacked[i].Validate(); err != nil {
			return nil, fmt.Errorf("layer %d: %w", i+1, err)
		}
		all = append(all, layer{blob: blobs[i], number: i + 1, unpacked: unpacked[i], snapshot: snapshot})
	}
	return all, nil
}

func (in *intake) checkLayer(ctx context.Context, name string, l layer) error {
	blob, err := in.ReaderAt(ctx, l.blob)
	if err != nil {
		return fmt.Errorf("read layer %d of %s: %w", l.number, name, err)
	}
	defer blob.Close()
	plain, cause := compression.DecompressStream(buffered(blob))
	if cause == nil {
		defer plain.Close()
		cause = checkBlob(plain, l.unpacked)
	}
	if cause == nil {
		return nil
	}
	// The store keeps the copy that it had, so the fault may be that copy's.
	err = checkBlob(buffered(blob), l.blob.Digest)
	if errors.Is(err, errWrongDigest) {
		return fmt.Errorf(`this node's own copy of layer %d of %s is damaged; `+
			`run "keelson services restart image-check", and import it again`, l.number, name)
	}
	if err != nil {
		return fmt.Errorf("read layer %d of %s: %w", l.number, name, err)
	}
	return refuse("layer %d of %s is damaged: %w", l.number, name, cause)
}
