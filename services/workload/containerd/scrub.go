package containerd

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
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

	"github.com/containerd/containerd/v2/plugins"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
)

const (
	firstScrub = 15 * time.Minute
	scrubEvery = 7 * 24 * time.Hour
)

// Scrubber is the service "image-check". It reads all images some time after the boot, weekly, and whenever it is
// restarted.
func Scrubber(socket *graph.Value[Socket]) graph.Service {
	delay := firstScrub
	return graph.Service{
		Name:        "image-check",
		Description: "Checks all container images for damage, once a week",
		Watches:     graph.Keys(socket),
		Run: func(ctx context.Context) error {
			pause := delay
			delay = 0 // for the next run
			graph.Ready(ctx)
			return keepScrubbing(ctx, socket, pause)
		},
	}
}

func keepScrubbing(ctx context.Context, socket *graph.Value[Socket], pause time.Duration) error {
	for retry.Sleep(ctx, pause) {
		s, err := socket.Wait(ctx)
		if err != nil {
			return err
		}
		pause = scrubEvery
		if err := s.Store().scrub(ctx); err != nil { // no reason for the node to be unready
			graph.Log(ctx).Warn("to be tried again: " + err.Error())
			pause = firstScrub
		}
	}
	return nil
}

// A scrub is one reading of all images.
type scrub struct {
	*containerd.Client
	// root is containerd's directory.
	root string
	// read has the blobs and the snapshots that have been found whole.
	read map[digest.Digest]bool
}

// A flaw is a damaged blob, or a damaged unpacked layer.
type flaw struct {
	blob, snapshot digest.Digest
	cause          string
}

func (s Store) scrub(ctx context.Context) error {
	// An image that is discarded can be named afterwards only if it is in the record before.
	if err := s.syncRecord(ctx); err != nil {
		return fmt.Errorf("update the list of imported images: %w", err)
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
	run := scrub{Client: client, root: s.Root, read: map[digest.Digest]bool{}}
	discarded := 0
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
		errs = append(errs, s.syncRecord(ctx))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	graph.Log(ctx).Info("all images have been read", "damaged", discarded)
	return nil
}

// isDamage reports whether a failure to read a blob through containerd is the blob's fault. A lack of memory or of
// descriptors is not, and must cost no image.
func isDamage(err error, blobFile string) bool {
	if errors.Is(err, errWrongDigest) || errors.Is(err, io.ErrUnexpectedEOF) {
		return true
	}
	if errdefs.IsNotFound(err) || errdefs.IsOutOfRange(err) { // its file is gone, or too short
		return true
	}
	// containerd passes on an error of the system only as text, so the file itself is read to learn the cause.
	err = readThrough(blobFile)
	return errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBADMSG) || errors.Is(err, syscall.EUCLEAN)
}

func readThrough(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(io.Discard, f)
	return err
}

// blobFile is where containerd's content store keeps a blob.
func blobFile(root string, blob digest.Digest) string {
	store := filepath.Join(root, plugins.ContentPlugin.String()+".content")
	return filepath.Join(store, "blobs", string(blob.Algorithm()), blob.Encoded())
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
	found, err = s.examineBlobs(ctx, image)
	if err != nil || found != nil {
		return found, err
	}
	return s.examineLayers(ctx, image)
}

func (s scrub) examineBlobs(ctx context.Context, image images.Image) (*flaw, error) {
	var found *flaw
	store := s.ContentStore()
	check := func(ctx context.Context, d ocispec.Descriptor) ([]ocispec.Descriptor, error) {
		if _, err := store.Info(ctx, d.Digest); found != nil || err != nil { // another platform's are not there
			return nil, images.ErrSkipDesc
		}
		cause := s.readBlob(ctx, d)
		if cause == nil {
			return images.Children(ctx, store, d)
		}
		if ctx.Err() != nil || !isDamage(cause, blobFile(s.root, d.Digest)) {
			return nil, cause
		}
		found = &flaw{blob: d.Digest, cause: cause.Error()}
		return nil, nil
	}
	err := images.Walk(ctx, images.HandlerFunc(check), image.Target)
	return found, err
}

func (s scrub) examineLayers(ctx context.Context, image images.Image) (*flaw, error) {
	store := s.ContentStore()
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
		file, err := s.compare(ctx, manifest.Layers[i], snapshot)
		if err != nil {
			return nil, err
		}
		if file != "" {
			cause := fmt.Sprintf("%s of layer %d is not as it was unpacked", file, i+1)
			return &flaw{snapshot: snapshot, cause: cause}, nil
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
