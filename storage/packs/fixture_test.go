package packs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"filippo.io/age"
)

// A shelf is a Sink and a Source in memory.
type shelf struct {
	mu    sync.Mutex
	packs map[[sha256.Size]byte][]byte
	// before, if set, is called with the number of earlier calls of Put, and may refuse the pack.
	before                   func(ctx context.Context, n int) error
	puts, requests           int
	bytesStored, bytesServed int
}

func (s *shelf) Put(ctx context.Context, pack []byte) error {
	s.mu.Lock()
	n := s.puts
	s.puts++
	s.mu.Unlock()
	if len(pack) > MaxSize {
		return fmt.Errorf("a pack has %d bytes", len(pack))
	}
	if s.before != nil {
		if err := s.before(ctx, n); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.packs[sha256.Sum256(pack)] = bytes.Clone(pack)
	s.bytesStored += len(pack)
	return nil
}

func (s *shelf) read(_ context.Context, info Info, offset int64, into []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	s.bytesServed += len(into)
	pack, there := s.packs[info.Sum]
	if !there {
		return fs.ErrNotExist
	}
	_, err := bytes.NewReader(pack).ReadAt(into, offset)
	return err
}

// A volume is backed up to a shelf again and again. Its snapshots' streams are lists of Refs.
type volume struct {
	*shelf
	t       testing.TB
	dir     string
	key     *age.X25519Identity
	options Options
}

func newKey(t testing.TB) *age.X25519Identity {
	key, err := age.GenerateX25519Identity()
	must(t, err)
	return key
}

func newVolume(t testing.TB) *volume {
	v := &volume{shelf: &shelf{packs: map[[sha256.Size]byte][]byte{}}, t: t, dir: t.TempDir(), key: newKey(t)}
	v.options = Options{
		Destination: "shelf",
		Recipient:   v.key.Recipient(),
		Sink:        v.shelf,
		Usable:      func(i Info, _ time.Time) bool { return v.packs[i.Sum] != nil },
	}
	return v
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (v *volume) open() *Writer {
	w, err := OpenWriter(v.dir, v.options)
	must(v.t, err)
	v.t.Cleanup(func() { w.Close() })
	return w
}

func store(ctx context.Context, w *Writer, files ...[]byte) ([]Ref, error) {
	var refs []Ref
	for _, file := range files {
		err := w.Store(ctx, bytes.NewReader(file), func(_ []byte, ref Ref) error {
			refs = append(refs, ref)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return refs, nil
}

func (v *volume) finish(w *Writer, refs []Ref) Snapshot {
	v.t.Helper()
	stream := w.NewStream(v.t.Context())
	for _, ref := range refs {
		must(v.t, stream.Use(ref))
		_, err := stream.Write(ref.Append(nil))
		must(v.t, err)
	}
	snapshot, err := stream.Finish()
	must(v.t, err)
	return snapshot
}

// backUp returns a snapshot of the files, and how many bytes it added to the shelf.
func (v *volume) backUp(files ...[]byte) (Snapshot, int) {
	v.t.Helper()
	before := v.bytesStored
	w := v.open()
	defer w.Close()
	refs, err := store(v.t.Context(), w, files...)
	must(v.t, err)
	snapshot := v.finish(w, refs)
	if w.Uploaded() != int64(v.bytesStored-before) {
		v.t.Errorf("the writer counts %d bytes, but sent %d", w.Uploaded(), v.bytesStored-before)
	}
	return snapshot, v.bytesStored - before
}

func (v *volume) reader(s Snapshot) *Reader { return NewReader(s.Packs, v.read, v.key) }

// restore returns the snapshot's files, joined.
func restore(ctx context.Context, r *Reader, root []byte) ([]byte, error) {
	stream, err := r.OpenStream(ctx, root)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(&streamReader{ctx: ctx, reader: r, list: stream})
}

func (v *volume) wantRestores(s Snapshot, files ...[]byte) {
	v.t.Helper()
	got, err := restore(v.t.Context(), v.reader(s), s.Root)
	must(v.t, err)
	if want := bytes.Join(files, nil); !bytes.Equal(got, want) {
		v.t.Fatalf("%d bytes came back, which are not the %d that were stored", len(got), len(want))
	}
}

// noise does not compress.
func noise(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed))).Read(data)
	return data
}

// prose compresses, but does not repeat.
func prose(seed, size int) []byte {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	data := make([]byte, 0, size+100)
	for len(data) < size {
		data = fmt.Appendf(data, `{"account":%d,"branch":"north","state":"open","note":null}`+"\n", random.Uint32())
	}
	return data[:size]
}
