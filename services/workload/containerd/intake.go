package containerd

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// ErrBadArchive is the error for an archive that cannot be imported.
var ErrBadArchive = errors.New("not a usable OCI or Docker archive")

func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrBadArchive, fmt.Errorf(format, args...))
}

// An intake is the content store as one import sees it. It notes what the archive itself held, which the
// store cannot tell from what the node had before.
type intake struct {
	content.Store
	// id sets this import's uploads apart. containerd would otherwise resume another's file of the same name.
	id string
	// sizes has each file of the archive by its digest.
	sizes map[digest.Digest]int64
	// misnamed is a file whose name is a digest, and not its own.
	misnamed string
	// failure is the node's own, such as a full disk, and no fault of the archive.
	failure error
}

// read stores every file of an archive, and returns the archive's index.
func (in *intake) read(ctx context.Context, file io.Reader) (ocispec.Descriptor, error) {
	buffered := bufio.NewReader(file)
	head, err := buffered.Peek(512)
	if err != nil && !errors.Is(err, io.EOF) {
		return ocispec.Descriptor{}, err
	}
	if problem := foreignFormat(head); problem != "" {
		return ocispec.Descriptor{}, refuse("%s", problem)
	}
	index, err := in.untar(ctx, buffered)
	switch {
	case in.failure != nil:
		return index, fmt.Errorf("store the archive: %w", in.failure)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return index, refuse("it ends too soon; was it copied whole? (%w)", err)
	case in.misnamed != "":
		return index, refuse("it is damaged: %.200s does not have the digest in its name", in.misnamed)
	case err != nil:
		return index, refuse("%w", err)
	}
	return index, nil
}

func (in *intake) untar(ctx context.Context, file io.Reader) (ocispec.Descriptor, error) {
	plain, err := compression.DecompressStream(file)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	defer plain.Close()
	index, err := archive.ImportIndex(ctx, in, plain)
	if err != nil {
		return index, err
	}
	// A compressed file's checksum comes last, and so does the error of a sender that has given up.
	_, err = io.Copy(io.Discard, plain)
	return index, err
}

// foreignFormat says why a file with this beginning cannot be read. It returns "" for what may be a tar file, plain
// or in gzip or zstd.
func foreignFormat(head []byte) string {
	const tarMagicAt = 257
	switch {
	case len(head) == 0:
		return "it is empty"
	case len(head) > tarMagicAt && bytes.HasPrefix(head[tarMagicAt:], []byte("ustar")):
		return ""
	case bytes.HasPrefix(head, []byte("\xfd7zXZ\x00")):
		return "it is compressed with xz; a node reads only gzip and zstd, and leaves others to the CLI"
	case bytes.HasPrefix(head, []byte("BZh")):
		return "it is compressed with bzip2; a node reads only gzip and zstd, and leaves others to the CLI"
	case bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return "it is a zip file; take the tar file out of it"
	case len(head) < 512 && compression.DetectCompression(head) == compression.Uncompressed:
		return "it is not a tar file"
	}
	return ""
}

// Walk finds nothing. The importer would use it to swap a layer of the archive for one that the node has,
// and the image's digest would then differ from node to node.
func (in *intake) Walk(context.Context, content.WalkFunc, ...string) error { return nil }

// Writer is called for each file of the archive, and for each manifest that the importer makes up.
func (in *intake) Writer(ctx context.Context, options ...content.WriterOpt) (content.Writer, error) {
	var asked content.WriterOpts
	for _, option := range options {
		if err := option(&asked); err != nil {
			return nil, err
		}
	}
	// With no digest given, the store takes the content even if it has it.
	size := content.WithDescriptor(ocispec.Descriptor{Size: asked.Desc.Size})
	ref := in.id + "-" + asked.Ref
	// Only Close ends an upload. A caller who hangs up ends the archive, which leads there.
	ctx, end := context.WithCancel(context.WithoutCancel(ctx))
	w, err := in.Store.Writer(ctx, content.WithRef(ref), size)
	if err != nil {
		end()
		in.failure = err
		return nil, err
	}
	return &upload{
		Writer: w,
		intake: in,
		file:   strings.TrimPrefix(asked.Ref, "tar-"),
		hash:   digest.SHA256.Digester(),
		abort:  func() error { return in.Abort(ctx, ref) },
		end:    end,
	}, nil
}

// An upload is one file on its way into the content store.
type upload struct {
	content.Writer
	intake    *intake
	file      string
	hash      digest.Digester
	committed bool
	abort     func() error
	end       func()
}

// Close first deletes an upload that was broken off. containerd writes to its directory as it closes, a moment
// later, and a collection at that moment would leave the directory there for good.
func (u *upload) Close() error {
	defer u.end()
	var err error
	if !u.committed {
		err = u.abort()
	}
	return errors.Join(err, u.Writer.Close())
}

func (u *upload) Write(p []byte) (int, error) {
	n, err := u.Writer.Write(p)
	u.hash.Hash().Write(p[:n])
	if err != nil {
		u.intake.failure = err
	}
	return n, err
}

// digestName matches the files that are named by their digest: OCI's blobs, and Docker's configurations.
var digestName = regexp.MustCompile(`^(?:(?:blobs/sha256/|sha256:)([0-9a-f]{64})|([0-9a-f]{64})\.json)$`)

func (u *upload) Commit(ctx context.Context, size int64, expected digest.Digest, options ...content.Opt) error {
	got := u.hash.Digest()
	if m := digestName.FindStringSubmatch(u.file); m != nil && m[1]+m[2] != got.Encoded() {
		u.intake.misnamed = u.file
		return errors.New("wrong digest")
	}
	if err := u.Writer.Commit(ctx, size, expected, options...); err != nil && !errdefs.IsAlreadyExists(err) {
		u.intake.failure = err
		return err
	}
	u.committed = true
	u.intake.sizes[got] = size
	return nil
}

// holds reports whether the archive had a blob.
func (in *intake) holds(blob ocispec.Descriptor) bool {
	size, ok := in.sizes[blob.Digest]
	return ok && size == blob.Size
}
