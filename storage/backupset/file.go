package backupset

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/packs"
)

// A Destination takes the volumes of one backup, whose state it has been given.
type Destination interface {
	// PutPack stores a pack under its SHA-256, which it returns. It is safe for concurrent use, and does not keep pack.
	PutPack(ctx context.Context, volume string, pack []byte) (Sum, error)
	// Finish seals, signs and stores the manifest. The signer must be the CA that signed the state, or the error is
	// [ErrOtherSigner].
	Finish(ctx context.Context, m Manifest, signer *pki.CA) error
}

func checkPack(volume string, pack []byte) error {
	if len(pack) == 0 || len(pack) > packs.MaxSize {
		return fmt.Errorf("a pack cannot have %d bytes", len(pack))
	}
	return checkVolumeName(volume)
}

// fileFormat has the name of the state's format and a higher version, so that an older CLI says that the file is newer.
var fileFormat = atomicfile.Format[struct{}]{Name: "keelson-backup", Version: 2}

// blockSize is that of tar. The file's line is padded to it with spaces, so that all headers are aligned.
const blockSize = 512

// A File is a [Destination] that writes a backup as one stream.
type File struct {
	state stateID

	mu      sync.Mutex
	archive *tar.Writer
}

// NewFile begins a backup's file, and copies the state into it.
func NewFile(out io.Writer, state *os.File) (*File, error) {
	content, err := whole(state)
	if err != nil {
		return nil, err
	}
	id, err := identify(fromStart(content))
	if err != nil {
		return nil, err
	}
	return beginFile(out, id, content)
}

func beginFile(out io.Writer, id stateID, state *io.SectionReader) (*File, error) {
	line, err := fileFormat.Encode(struct{}{})
	if err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintf(out, "%-*s\n", blockSize-1, line); err != nil {
		return nil, err
	}
	f := &File{state: id, archive: tar.NewWriter(out)}
	if err := f.add(id.header.Name(), fromStart(state), state.Size()); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *File) add(name string, content io.Reader, size int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	header := &tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: f.state.header.Time}
	if err := f.archive.WriteHeader(header); err != nil {
		return err
	}
	_, err := io.Copy(f.archive, content)
	return err
}

// PutPack implements [Destination].
func (f *File) PutPack(_ context.Context, volume string, pack []byte) (Sum, error) {
	if err := checkPack(volume, pack); err != nil {
		return Sum{}, err
	}
	sum := sha256.Sum256(pack)
	return sum, f.add(f.state.lineage().packName(volume, sum), bytes.NewReader(pack), int64(len(pack)))
}

// Finish implements [Destination], and ends the file.
func (f *File) Finish(_ context.Context, m Manifest, signer *pki.CA) error {
	manifest, err := m.withoutFailedPacks().encode(f.state, signer)
	if err != nil {
		return err
	}
	return f.end(manifest)
}

func (f *File) end(manifest []byte) error {
	if err := f.add(manifestName(f.state.header.Name()), bytes.NewReader(manifest), int64(len(manifest))); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.archive.Close()
}

// IsFile reports whether a file begins as a backup with volumes does.
func IsFile(in io.Reader) bool {
	hasVolumes, err := readFileLine(in)
	return err == nil && hasVolumes
}

// readFileLine reports whether a file's line is that of one with volumes. For any other file of a version that is
// known, package backupfile says what it is.
func readFileLine(in io.Reader) (bool, error) {
	line, _ := bufio.NewReaderSize(in, 64<<10).ReadSlice('\n') // What is not a whole line is no document.
	if _, err := fileFormat.Decode(line); errors.Is(err, atomicfile.ErrNewer) {
		return false, err
	}
	stateFormat := atomicfile.Format[struct{}]{Name: fileFormat.Name, Version: 1}
	_, err := stateFormat.Decode(line)
	return errors.Is(err, atomicfile.ErrNewer), nil
}

// indexFile finds the objects in a file, and returns the first, which is the state, by itself. It skips what is
// damaged, so that a bad header costs only its own object.
func indexFile(file *io.SectionReader) (state *io.SectionReader, objects fileObjects, err error) {
	objects = fileObjects{}
	for offset := int64(blockSize); offset < file.Size(); {
		rest := io.NewSectionReader(file, offset, file.Size()-offset)
		header, err := tar.NewReader(rest).Next()
		if _, failing := errors.AsType[*os.PathError](err); failing {
			return nil, nil, err
		}
		start, _ := rest.Seek(0, io.SeekCurrent) // This cannot fail.
		if err != nil || header.Size > rest.Size()-start {
			offset += blockSize
			continue
		}
		content := io.NewSectionReader(file, offset+start, header.Size)
		if offset == blockSize {
			state = content
		}
		objects[header.Name] = content
		offset += (start + header.Size + blockSize - 1) / blockSize * blockSize
	}
	if state == nil {
		return nil, nil, backupfile.ErrDamaged
	}
	return state, objects, nil
}

// CheckEnd checks that a file ends as it was written: after the manifest come zeros up to a whole block, and the two
// blocks of zeros that end an archive. No restore needs them, but a copy that has not kept them is not a true one.
// A set that has no manifest in its file passes.
func (s *Set) CheckEnd() error {
	inFile, _ := s.objects.(fileObjects)
	manifest := inFile[manifestName(s.Header.Name())]
	if manifest == nil {
		return nil
	}
	file, start, size := manifest.Outer()
	want := make([]byte, (blockSize-size%blockSize)%blockSize+2*blockSize)
	got, err := io.ReadAll(io.NewSectionReader(file, start+size, int64(len(want))+1))
	if err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return fmt.Errorf("%w: its last bytes, which hold no data, are not as they were written", backupfile.ErrDamaged)
	}
	return nil
}

func whole(f *os.File) (*io.SectionReader, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(f, 0, info.Size()), nil
}

// fromStart returns a reader of the same bytes, with an offset of its own.
func fromStart(r *io.SectionReader) *io.SectionReader { return io.NewSectionReader(r, 0, r.Size()) }
