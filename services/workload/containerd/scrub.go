package containerd

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/keelson-os/keelson/base/graph"
)

const firstScrub, scrubEvery = 15 * time.Minute, 7 * 24 * time.Hour

// Scrubber is the service "image-check". It reads all images some time after the boot, weekly, and whenever it is restarted.
func Scrubber(socket *graph.Value[Socket]) graph.Service {
	wait := firstScrub
	return graph.Service{Name: "image-check", Watches: graph.Keys(socket), Run: func(ctx context.Context) error {
		pause := wait
		wait = 0
		for graph.Ready(ctx); graph.Sleep(ctx, pause); {
			s, err := socket.Wait(ctx)
			if err != nil {
				return err
			}
			if pause, err = scrubEvery, s.Store().scrub(ctx); err != nil { // no reason for the node to be unready
				graph.Log(ctx).Warn("to be tried again: " + err.Error())
				pause = firstScrub
			}
		}
		return nil
	}}
}

// A scrub is one reading of all images.
type scrub struct {
	*containerd.Client
	// read has the blobs and the snapshots that have been found whole.
	read map[digest.Digest]bool
}

// A flaw is a blob that is damaged, or an unpacked layer that is.
type flaw struct {
	blob, snapshot digest.Digest
	cause          string
}

func (s Store) scrub(ctx context.Context) error {
	// An image that is discarded can be named afterwards only if it is in the record before.
	if err := s.takeStock(ctx); err != nil {
		return fmt.Errorf("take stock of the imported images: %w", err)
	}
	client, err := s.Socket.dial()
	if err != nil {
		return err
	}
	defer client.Close()
	all, err := client.ImageService().List(ctx)
	if err != nil {
		return err
	}
	run, discarded := scrub{client, map[digest.Digest]bool{}}, 0
	var errs []error
	for _, image := range all {
		found, err := run.examine(ctx, image)
		if found != nil {
			graph.Log(ctx).Warn("discarding what is damaged: "+found.cause, "image", image.Name)
			err = run.discard(ctx, image, *found)
			discarded++
		}
		if !errdefs.IsNotFound(err) { // or else it has been removed meanwhile, or is being pulled
			errs = append(errs, err)
		}
	}
	if discarded > 0 {
		errs = append(errs, s.ensurePause(ctx))
		errs = append(errs, s.takeStock(ctx))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	graph.Log(ctx).Info("all images have been read", "damaged", discarded)
	return nil
}

// isDamage reports whether a failure to read a blob is the blob's. A lack of memory or of descriptors is not,
// and must cost no image. containerd passes on a system error as text.
func isDamage(err error) bool {
	if errors.Is(err, errWrongDigest) || errors.Is(err, io.ErrUnexpectedEOF) {
		return true
	}
	if errdefs.IsNotFound(err) || errdefs.IsOutOfRange(err) { // its file is gone, or too short
		return true
	}
	ofTheDisk := []syscall.Errno{syscall.EIO, syscall.EBADMSG, syscall.EUCLEAN}
	return slices.ContainsFunc(ofTheDisk, func(n syscall.Errno) bool {
		return strings.Contains(err.Error(), n.Error())
	})
}

// examine returns the first flaw, from the lowest layer up.
func (s scrub) examine(ctx context.Context, image images.Image) (found *flaw, err error) {
	ctx, release, err := s.WithLease(ctx, leases.WithRandomID(), leases.WithExpiration(time.Hour))
	if err != nil {
		return nil, err
	}
	defer func() {
		releaseErr := release(context.WithoutCancel(ctx))
		err = errors.Join(err, releaseErr)
	}()
	store := s.ContentStore()
	check := images.HandlerFunc(func(ctx context.Context, d ocispec.Descriptor) ([]ocispec.Descriptor, error) {
		if _, err := store.Info(ctx, d.Digest); found != nil || err != nil { // another platform's are not there
			return nil, images.ErrSkipDesc
		}
		if cause := s.readBlob(ctx, d); cause != nil {
			if !isDamage(cause) || ctx.Err() != nil {
				return nil, cause
			}
			found = &flaw{blob: d.Digest, cause: cause.Error()}
			return nil, nil
		}
		return images.Children(ctx, store, d)
	})
	if err := images.Walk(ctx, check, image.Target); err != nil || found != nil {
		return found, err
	}
	manifest, err := images.Manifest(ctx, store, image.Target, platforms.Default())
	if err != nil {
		return nil, err
	}
	layers, err := image.RootFS(ctx, store, platforms.Default())
	if err != nil || len(layers) != len(manifest.Layers) {
		return nil, err
	}
	for i, snapshot := range identity.ChainIDs(layers) {
		if s.read[snapshot] {
			continue
		}
		if file, err := s.compare(ctx, manifest.Layers[i], snapshot); err != nil {
			return nil, err
		} else if file != "" {
			return &flaw{
				snapshot: snapshot,
				cause:    fmt.Sprintf("%s of layer %d is not as it was unpacked", file, i+1),
			}, nil
		}
		s.read[snapshot] = true
	}
	return nil, nil
}

func (s scrub) readBlob(ctx context.Context, d ocispec.Descriptor) error {
	if s.read[d.Digest] {
		return nil
	}
	blob, err := s.ContentStore().ReaderAt(ctx, d)
	if err != nil {
		return err
	}
	defer blob.Close()
	err = checkBlob(buffered(blob), d.Digest)
	s.read[d.Digest] = err == nil
	return err
}

// buffered makes each call to containerd worth its cost.
func buffered(blob content.ReaderAt) io.Reader {
	return bufio.NewReaderSize(content.NewReader(blob), 1<<20)
}

// compare returns a file of an unpacked layer that differs from the blob's, or "".
func (s scrub) compare(ctx context.Context, layer ocispec.Descriptor, snapshot digest.Digest) (string, error) {
	// The view lasts as long as the lease.
	mounts, err := s.SnapshotService(snapshotter).View(ctx, "image-check-"+rand.Text(), snapshot.String())
	if err != nil {
		return "", err
	}
	dir := mounts[0].Source
	for _, option := range mounts[0].Options {
		if lower, ok := strings.CutPrefix(option, "lowerdir="); ok {
			dir, _, _ = strings.Cut(lower, ":")
		}
	}
	blob, err := s.ContentStore().ReaderAt(ctx, layer)
	if err != nil {
		return "", err
	}
	defer blob.Close()
	files, err := sums(buffered(blob))
	if err != nil {
		return "", err
	}
	return differing(dir, files)
}
