package backupset

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"filippo.io/age"

	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/bucket"
	"github.com/keelson-os/keelson/storage/packs"
)

// A Set is a backup's state, with its volumes if it has any. The state's signature has been checked, and all else is
// checked against the same CA as it is read. Whether that CA is to be trusted is the caller's to decide.
type Set struct {
	Header backupfile.Header
	Signer *x509.Certificate

	id    stateID
	state *io.SectionReader
	// objects is nil for a state alone.
	objects objects
}

// Open opens a backup's file, with or without volumes. The file must stay open while the set is used.
func Open(f *os.File) (*Set, error) {
	state, err := whole(f)
	if err != nil {
		return nil, err
	}
	hasVolumes, err := readFileLine(fromStart(state))
	if err != nil {
		return nil, err
	}
	s := &Set{state: state}
	if hasVolumes {
		s.state, s.objects, err = indexFile(state)
		if err != nil {
			return nil, err
		}
	}
	s.id, err = identify(s.State())
	if err != nil {
		return nil, err
	}
	s.Header, s.Signer = s.id.header, s.id.signer
	return s, nil
}

// UseBucket has a set that is only a state look for its volumes in a bucket.
func (s *Set) UseBucket(b *bucket.Bucket) {
	if s.objects == nil {
		s.objects = bucketObjects{b}
	}
}

// State returns the state's file, from its start.
func (s *Set) State() *io.SectionReader { return fromStart(s.state) }

// Manifest returns the sealed manifest. For a backup that is only a state, the error is [ErrNoVolumes].
func (s *Set) Manifest(ctx context.Context) (Manifest, error) { return s.copyManifest(ctx, io.Discard) }

// copyManifest also writes the manifest's bytes to out.
func (s *Set) copyManifest(ctx context.Context, out io.Writer) (Manifest, error) {
	if s.objects == nil {
		return Manifest{}, ErrNoVolumes
	}
	m, h, err := readManifest(ctx, s.objects, s.Header.Name(), out)
	if _, inFile := s.objects.(fileObjects); inFile && errors.Is(err, ErrNoVolumes) {
		return Manifest{}, fmt.Errorf("%w: its list of volumes is missing", backupfile.ErrDamaged)
	}
	if err != nil {
		return Manifest{}, err
	}
	if err := h.belongsTo(s.id); err != nil {
		return Manifest{}, err
	}
	return m, nil
}

// CheckPresent returns a [MissingPackError] unless all of a volume's packs are there. It reads none of them.
func (s *Set) CheckPresent(ctx context.Context, v Volume) error {
	return checkPresent(ctx, s.objects, s.id.lineage(), v, time.Time{})
}

// Reader returns a reader of a volume's pieces.
func (s *Set) Reader(_ context.Context, v Volume, key age.Identity) (*packs.Reader, error) {
	if !v.Captured() {
		return nil, fmt.Errorf("the backup lacks the volume %s: %s", v, v.Error)
	}
	source := func(ctx context.Context, p packs.Info, offset int64, into []byte) error {
		n, err := s.objects.readerAt(ctx, s.id.lineage().packName(v.Name, p.Sum)).ReadAt(into, offset)
		switch {
		case n == len(into):
			return nil
		case bucket.IsMissing(err):
			return fs.ErrNotExist
		case errors.Is(err, io.EOF):
			return io.ErrUnexpectedEOF
		}
		return err
	}
	return packs.NewReader(v.Packs, source, key), nil
}

// ReadPacks reads each of a volume's packs, checks its hash, and passes it to use, which must not keep it. That needs
// no key.
func (s *Set) ReadPacks(ctx context.Context, v Volume, use func(name string, pack []byte) error) error {
	var buffer []byte
	for _, p := range v.Packs {
		if err := ctx.Err(); err != nil {
			return err
		}
		// One byte more shows a pack that has grown.
		buffer = slices.Grow(buffer[:0], int(p.Size)+1)[:p.Size+1]
		name := s.id.lineage().packName(v.Name, p.Sum)
		n, err := s.objects.readerAt(ctx, name).ReadAt(buffer, 0)
		if bucket.IsMissing(err) || errors.Is(err, fs.ErrNotExist) {
			return MissingPackError{Pack: name, Count: 1}
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if sha256.Sum256(buffer[:n]) != p.Sum {
			return fmt.Errorf("the pack %s is damaged", name)
		}
		if err := use(name, buffer[:n]); err != nil {
			return err
		}
	}
	return nil
}

// WriteFile writes the set as one file. It calls progress with the bytes of packs that it has copied, and their total.
func (s *Set) WriteFile(ctx context.Context, out io.Writer, progress func(done, total int64)) error {
	var manifest bytes.Buffer // A partial one may be replaced in the bucket meanwhile.
	m, err := s.copyManifest(ctx, &manifest)
	if errors.Is(err, ErrNoVolumes) || (err == nil && len(m.Volumes) == 0) {
		_, err := io.Copy(out, s.State())
		return err
	}
	if err != nil {
		return err
	}
	f, err := beginFile(out, s.id, s.state)
	if err != nil {
		return err
	}
	done, total := int64(0), m.PackBytes()
	for _, v := range m.Volumes {
		err := s.ReadPacks(ctx, v, func(name string, pack []byte) error {
			done += int64(len(pack))
			progress(done, total)
			return f.add(name, bytes.NewReader(pack), int64(len(pack)))
		})
		if err != nil {
			return fmt.Errorf("volume %s: %w", v, err)
		}
	}
	return f.end(manifest.Bytes())
}
