package catalog

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/packs"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func directory(path string) filetree.Entry {
	return filetree.Entry{Path: path, Kind: filetree.Directory, Mode: 0o755}
}

func regular(path string, size int64) filetree.Entry {
	return filetree.Entry{Path: path, Kind: filetree.Regular, Mode: 0o644, Size: size}
}

func noise(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed))).Read(data)
	return data
}

// A file has data at an offset, and holes elsewhere.
type file struct {
	filetree.Entry
	offset int64
	data   []byte
}

// A store holds one volume's packs in memory.
type store struct {
	t     testing.TB
	dir   string
	key   *age.X25519Identity
	packs map[[sha256.Size]byte][]byte
	sent  int
}

func newStore(t testing.TB) *store {
	key, err := age.GenerateX25519Identity()
	must(t, err)
	return &store{t: t, dir: t.TempDir(), key: key, packs: map[[sha256.Size]byte][]byte{}}
}

func (s *store) Put(_ context.Context, pack []byte) error {
	s.packs[sha256.Sum256(pack)] = bytes.Clone(pack)
	s.sent += len(pack)
	return nil
}

func (s *store) open() *packs.Writer {
	w, err := packs.OpenWriter(s.dir, packs.Options{Destination: "store", Recipient: s.key.Recipient(), Sink: s})
	must(s.t, err)
	s.t.Cleanup(func() { w.Close() })
	return w
}

func (s *store) reader(snapshot packs.Snapshot) *packs.Reader {
	return packs.NewReader(snapshot.Packs, func(_ context.Context, info packs.Info, offset int64, into []byte) error {
		pack, there := s.packs[info.Sum]
		if !there {
			return fs.ErrNotExist
		}
		_, err := bytes.NewReader(pack).ReadAt(into, offset)
		return err
	}, s.key)
}

// backUp also writes the stream that a restore should give to want.
func (s *store) backUp(files []file, want io.Writer) packs.Snapshot {
	w := s.open()
	defer w.Close()
	c, tree := NewWriter(s.t.Context(), w), filetree.NewWriter(want)
	for _, f := range files {
		must(s.t, c.Entry(f.Entry))
		must(s.t, tree.Entry(f.Entry))
		must(s.t, w.Store(s.t.Context(), bytes.NewReader(f.data), func(piece []byte, ref packs.Ref) error {
			offset := f.offset
			f.offset += int64(len(piece))
			must(s.t, tree.Data(offset, piece))
			return c.Extent(offset, ref)
		}))
	}
	must(s.t, tree.Close())
	snapshot, err := c.Finish()
	must(s.t, err)
	return snapshot
}

// restore also checks that the stream is whole only if there was no error.
func (s *store) restore(ctx context.Context, of packs.Snapshot, progress func(files, bytes int64)) ([]byte, error) {
	var stream bytes.Buffer
	err := Read(ctx, s.reader(of), of.Root, filetree.NewWriter(&stream), progress)
	readErr := filetree.Read(bytes.NewReader(stream.Bytes()), filetree.NewWriter(io.Discard))
	if (err == nil) != (readErr == nil) {
		s.t.Errorf("the restore gave %v, and its stream %v", err, readErr)
	}
	return stream.Bytes(), err
}

// sample has one entry of each sort.
func sample() []file {
	odd := regular("dir/\xff\n name", 5)
	odd.Mode, odd.UID, odd.GID, odd.LinkGroup = 0o4750, 1000, 70000, 12
	odd.Mtime, odd.Atime = filetree.Time{Sec: -5, Nsec: 999_999_999}, filetree.Time{Sec: 1 << 34}
	odd.Xattrs = []filetree.Xattr{{Name: "user.note", Value: "\x00\xff"}}
	link := odd
	link.Path = "link"
	return []file{
		{Entry: directory("")},
		{Entry: directory("dir")},
		{Entry: odd, data: []byte("hello")},
		{Entry: regular("empty", 0)},
		{Entry: filetree.Entry{Path: "fifo", Kind: filetree.FIFO}},
		{Entry: link, data: []byte("hello")},
		{Entry: regular("sparse", 1<<40), offset: 1 << 33, data: bytes.Repeat([]byte("0123456789"), 30_000)},
		{Entry: filetree.Entry{Path: "symlink", Kind: filetree.Symlink, Target: "../outside"}},
	}
}

func manyFiles(count, size int) []file {
	files := []file{{Entry: directory("")}}
	for i := range count {
		files = append(files, file{Entry: regular(fmt.Sprintf("file-%07d", i), int64(size)), data: noise(i, size)})
	}
	return files
}

func TestASnapshotBecomesTheStreamOfItsTree(t *testing.T) {
	for name, files := range map[string][]file{
		"only a root":           {{Entry: directory("")}},
		"every sort":            sample(),
		"more than one batch":   manyFiles(batchWeight/stepWeight, 10),
		"a file across batches": manyFiles(1, batchWeight+1<<20),
	} {
		s := newStore(t)
		var want bytes.Buffer
		snapshot := s.backUp(files, &want)
		var reports, gotFiles, gotBytes, wantBytes int64
		got, err := s.restore(t.Context(), snapshot, func(files, bytes int64) {
			reports, gotFiles, gotBytes = reports+1, files, bytes
		})
		if err != nil || !bytes.Equal(got, want.Bytes()) {
			t.Errorf("%s: the stream differs (%v)", name, err)
		}
		for _, f := range files {
			wantBytes += int64(len(f.data))
		}
		if gotFiles != int64(len(files)) || gotBytes != wantBytes || reports <= wantBytes/(2*progressWeight) {
			t.Errorf("%s: %d reports ended at %d files and %d bytes", name, reports, gotFiles, gotBytes)
		}
	}
}

func TestAChangeOfOneFileInAHundredSendsUnderThreeInAHundred(t *testing.T) {
	const count, size = 2000, 10 << 10
	s := newStore(t)
	files := manyFiles(count, size)
	s.backUp(files, io.Discard)
	s.sent = 0
	if s.backUp(files, io.Discard); s.sent != 0 {
		t.Errorf("with no change, %d bytes were sent", s.sent)
	}
	for i := 1; i <= count; i += 100 {
		files[i].data = noise(-i, size)
	}
	if s.backUp(files, io.Discard); s.sent > count*size*3/100 {
		t.Errorf("%d of %d bytes were sent", s.sent, count*size)
	}
}

func TestAMissingPackIsToldWithItsFile(t *testing.T) {
	s := newStore(t)
	files := manyFiles(3, 1000)
	first := s.backUp([]file{files[0], files[2]}, io.Discard)
	second := s.backUp(files, io.Discard)
	delete(s.packs, first.Packs[0].Sum)
	_, err := s.restore(t.Context(), second, nil)
	want := fmt.Sprintf(`read "file-0000001": pack %x: it is missing`, first.Packs[0].Sum)
	if !errors.Is(err, packs.ErrMissing) || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
	clear(s.packs)
	_, err = s.restore(t.Context(), second, nil)
	if !errors.Is(err, packs.ErrMissing) || !strings.Contains(err.Error(), "list of the volume's files") {
		t.Errorf("without the catalog: %v", err)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

func TestARestoreThatIsStoppedHasNoEndMark(t *testing.T) {
	s := newStore(t)
	files := manyFiles(40, 1<<20)
	for i := range files[1:] {
		files[i+1].data = files[1].data
	}
	snapshot := s.backUp(files, io.Discard)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := s.restore(ctx, snapshot, func(int64, int64) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("when cancelled: %v", err)
	}
	err := Read(t.Context(), s.reader(snapshot), snapshot.Root, filetree.NewWriter(fullDisk{}), nil)
	if !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("to a full disk: %v", err)
	}
}

func TestACatalogThatWouldNotRestoreIsNotFinished(t *testing.T) {
	for name, add := range map[string]func(*Writer, packs.Ref) error{
		"out of order":  func(c *Writer, _ packs.Ref) error { return c.Entry(regular("a", 0)) },
		"no directory":  func(c *Writer, _ packs.Ref) error { return c.Entry(regular("z/a", 0)) },
		"overlapping":   func(c *Writer, ref packs.Ref) error { return c.Extent(3, ref) },
		"past the end":  func(c *Writer, ref packs.Ref) error { return c.Extent(7, ref) },
		"far past that": func(c *Writer, ref packs.Ref) error { return c.Extent(1<<63-1, ref) },
		"not stored":    func(c *Writer, _ packs.Ref) error { return c.Extent(4, packs.Ref{Size: 4}) },
	} {
		w := newStore(t).open()
		ref, err := w.Put(t.Context(), []byte("data"))
		must(t, err)
		c := NewWriter(t.Context(), w)
		must(t, c.Entry(directory("")))
		must(t, c.Entry(regular("file", 10)))
		must(t, c.Extent(0, ref))
		if err := add(c, ref); err == nil {
			t.Errorf("%s: it was taken", name)
		}
		if _, err := c.Finish(); err == nil {
			t.Errorf("%s: it was finished", name)
		}
	}
	if _, err := NewWriter(t.Context(), newStore(t).open()).Finish(); err == nil {
		t.Error("a catalog with no root was finished")
	}
}

// forge stores whatever a hostile node likes as a catalog. It is given the Ref of four bytes.
func (s *store) forge(content func(packs.Ref) []byte) packs.Snapshot {
	w := s.open()
	ref, err := w.Put(s.t.Context(), []byte("data"))
	must(s.t, err)
	stream := w.NewStream(s.t.Context())
	must(s.t, stream.Use(ref))
	_, err = stream.Write(content(ref))
	must(s.t, err)
	snapshot, err := stream.Finish()
	must(s.t, err)
	return snapshot
}

func entryRecord(e filetree.Entry) []byte {
	return appendRecord(nil, tagEntry, filetree.AppendEntry(nil, e))
}

func extentRecord(hole uint64, ref packs.Ref) []byte {
	return appendRecord(nil, tagExtent, binary.AppendUvarint(ref.Append(nil), hole))
}

var (
	startRecords = append(appendRecord(nil, tagVersion, []byte{storedVersion}), entryRecord(directory(""))...)
	endRecord    = appendRecord(nil, tagEnd, nil)
)

func TestAHostileCatalogIsRefused(t *testing.T) {
	s := newStore(t)
	var ref packs.Ref
	fileRecord := entryRecord(regular("file", 8))
	honest := s.forge(func(stored packs.Ref) []byte {
		ref = stored
		return slices.Concat(startRecords, fileRecord, extentRecord(4, ref), endRecord)
	})
	_, err := s.restore(t.Context(), honest, nil)
	must(t, err)
	symlink := entryRecord(filetree.Entry{Path: "link", Kind: filetree.Symlink, Target: "/etc"})
	for name, records := range map[string][][]byte{
		"nothing":              {},
		"no end":               {startRecords, fileRecord},
		"more after the end":   {startRecords, endRecord, fileRecord},
		"a later version":      {appendRecord(nil, tagVersion, []byte{2}), entryRecord(directory("")), endRecord},
		"an unknown record":    {startRecords, appendRecord(nil, '?', nil), endRecord},
		"a huge record":        {startRecords, binary.AppendUvarint([]byte{tagEntry}, 1<<33), endRecord},
		"outside the volume":   {startRecords, entryRecord(regular("../file", 0)), endRecord},
		"through a link":       {startRecords, symlink, entryRecord(regular("link/passwd", 0)), endRecord},
		"twice":                {startRecords, fileRecord, fileRecord, endRecord},
		"data in a directory":  {startRecords, extentRecord(0, ref), endRecord},
		"data past the end":    {startRecords, fileRecord, extentRecord(5, ref), endRecord},
		"a hole that wraps":    {startRecords, fileRecord, extentRecord(1<<64-1, ref), endRecord},
		"a pack of another's":  {startRecords, fileRecord, extentRecord(0, packs.Ref{Pack: 1, Size: 4}), endRecord},
		"an extent of nothing": {startRecords, fileRecord, extentRecord(0, packs.Ref{}), endRecord},
	} {
		snapshot := s.forge(func(packs.Ref) []byte { return slices.Concat(records...) })
		if _, err := s.restore(t.Context(), snapshot, nil); err == nil {
			t.Errorf("%s: it was restored", name)
		}
	}
}

func FuzzAStoredCatalogIsReadWithoutAPanic(f *testing.F) {
	f.Add(slices.Concat(entryRecord(regular("file", 8)), extentRecord(4, packs.Ref{Size: 4}), endRecord))
	f.Add(endRecord)
	f.Fuzz(func(t *testing.T, records []byte) {
		s := newStore(t)
		snapshot := s.forge(func(packs.Ref) []byte { return slices.Concat(startRecords, records) })
		_, _ = s.restore(t.Context(), snapshot, nil) // which checks the stream against the error
	})
}
