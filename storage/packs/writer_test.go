package packs

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"filippo.io/age"
)

func TestFilesOfAnySizeComeBack(t *testing.T) {
	v := newVolume(t)
	files := [][]byte{noise(1, 10<<20), prose(2, 3<<20), make([]byte, 1<<20)}
	for _, size := range []int{0, 1, minPiece - 1, minPiece, MaxPiece, MaxPiece + 1, 2 * MaxPiece, 2*MaxPiece + 1} {
		files = append(files, noise(size, size), bytes.Repeat([]byte{7}, size))
	}
	snapshot, _ := v.backUp(files...)
	v.wantRestores(snapshot, files...)
	var checked int64
	must(t, v.reader(snapshot).Check(t.Context(), func(bytes int64) { checked = bytes }))
	if checked != int64(v.bytesStored) || len(snapshot.Packs) != 2 || len(snapshot.Root) > MaxRoot {
		t.Errorf("checked %d of %d bytes, in %d packs", checked, v.bytesStored, len(snapshot.Packs))
	}
}

func TestOnlyTheRecoveryKeyOpensAPack(t *testing.T) {
	v := newVolume(t)
	secret := noise(1, 100)
	snapshot, _ := v.backUp(secret)
	pack := v.packs[snapshot.Packs[0].Sum]
	opened, err := age.Decrypt(bytes.NewReader(pack), v.key)
	must(t, err)
	plain, err := io.ReadAll(opened)
	must(t, err)
	if bytes.Contains(pack, secret) || !bytes.Contains(plain, secret) {
		t.Error("the pack is not an age file of the data")
	}
	stranger := NewReader(snapshot.Packs, v.read, newKey(t))
	if _, err := stranger.OpenStream(t.Context(), snapshot.Root); !errors.Is(err, ErrWrongKey) {
		t.Errorf("the root, with another key: %v", err)
	}
	if err := stranger.Check(t.Context(), nil); !errors.Is(err, ErrWrongKey) {
		t.Errorf("a pack, with another key: %v", err)
	}
}

func TestCutsDependOnlyOnTheContent(t *testing.T) {
	data := noise(1, 2<<20)
	sizes := func(in io.Reader) (sizes []int) {
		c := newCutter()
		must(t, c.cut(in, func(piece []byte) error {
			sizes = append(sizes, len(piece))
			return nil
		}))
		return append(sizes, len(c.rest()))
	}
	want := sizes(bytes.NewReader(data))
	if average := len(data) / len(want); average < 40<<10 || average > 80<<10 || !polynomial.Irreducible() {
		t.Errorf("pieces have %d bytes on average", average)
	}
	for _, wrap := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
		if got := sizes(wrap(bytes.NewReader(data))); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestOnlyWhatIsNewIsSent(t *testing.T) {
	v := newVolume(t)
	data := noise(1, 6<<20)
	first, sent := v.backUp(data, data)
	if sent > len(data)+len(data)/100 {
		t.Errorf("two copies of %d bytes took %d", len(data), sent)
	}
	if same, sent := v.backUp(data, data); sent != 0 || !slices.Equal(same.Packs, first.Packs) {
		t.Errorf("with no change, %d bytes were sent", sent)
	}
	changed := slices.Insert(bytes.Clone(data), 1<<20, []byte("moves all that follows")...)
	copy(changed[4<<20:], noise(2, 8<<10))
	second, sent := v.backUp(changed)
	if sent > 2*MaxPiece {
		t.Errorf("two small changes took %d bytes", sent)
	}
	v.wantRestores(first, data, data)
	v.wantRestores(second, changed)
}

func TestTinyFilesAreCompressedTogether(t *testing.T) {
	v := newVolume(t)
	const count, size = 2*maxPieces + 100, 120
	files := slices.Collect(slices.Chunk(prose(1, count*size), size))
	w := v.open()
	refs, err := store(t.Context(), w, files...)
	must(t, err)
	must(t, w.Flush(t.Context()))
	if v.bytesStored > count*size/4 {
		t.Errorf("%d bytes in tiny files took %d", count*size, v.bytesStored)
	}
	snapshot := v.finish(w, refs)
	got, err := v.reader(snapshot).ReadAll(t.Context(), refs)
	must(t, err)
	if !slices.EqualFunc(got, files, bytes.Equal) {
		t.Error("the files differ")
	}
	if _, sent := v.backUp(files...); sent != 0 {
		t.Errorf("with no change, %d bytes were sent", sent)
	}
}

func TestTextWithoutRepeatsIsCompressed(t *testing.T) {
	text := hex.AppendEncode(nil, noise(1, 1<<20))
	if _, sent := newVolume(t).backUp(text); sent > len(text)*6/10 {
		t.Errorf("%d bytes of hex took %d", len(text), sent)
	}
}

func TestAPackOfDataThatCompressesWellStaysWithinItsTable(t *testing.T) {
	v := newVolume(t)
	w := v.open()
	piece := make([]byte, blockTarget)
	var refs []Ref
	for i := range maxBlocks + 10 {
		copy(piece, fmt.Sprint(i))
		ref, err := w.Put(t.Context(), piece)
		must(t, err)
		refs = append(refs, ref)
	}
	snapshot := v.finish(w, refs)
	must(t, v.reader(snapshot).Check(t.Context(), nil))
	if len(snapshot.Packs) != 2 {
		t.Errorf("there are %d packs", len(snapshot.Packs))
	}
}

func TestAnInterruptedBackupDoesNotSendAcknowledgedPacksAgain(t *testing.T) {
	v := newVolume(t)
	data := noise(1, 20<<20)
	gone := errors.New("the bucket is gone")
	v.before = func(_ context.Context, n int) error {
		if n == 1 {
			return gone
		}
		return nil
	}
	w := v.open()
	refs, err := store(t.Context(), w, data)
	if err == nil {
		err = w.Flush(t.Context())
	}
	if !errors.Is(err, gone) {
		t.Fatalf("got %v and %d pieces", err, len(refs))
	}
	if _, err := w.NewStream(t.Context()).Finish(); !errors.Is(err, gone) {
		t.Fatalf("a writer that lost a pack finishes with %v", err)
	}
	must(t, w.Close())
	if v.puts != 2 {
		t.Errorf("the sink was called %d times", v.puts)
	}
	snapshot, _ := v.backUp(data)
	if v.bytesStored > len(data)+len(data)/100 {
		t.Errorf("%d bytes took %d in all", len(data), v.bytesStored)
	}
	v.wantRestores(snapshot, data)
}

// twoPacks stores two files, each in its own pack.
func twoPacks(v *volume) (files [][]byte, refs []Ref) {
	files = [][]byte{noise(1, 10_000), noise(2, 10_000)}
	w := v.open()
	defer w.Close()
	for _, file := range files {
		ref, err := w.Put(v.t.Context(), file)
		must(v.t, err)
		must(v.t, w.Flush(v.t.Context()))
		refs = append(refs, ref)
	}
	return files, refs
}

func TestADamagedIndexCostsOnlyWhatIsDamaged(t *testing.T) {
	for name, damage := range map[string]func(record []byte) []byte{
		"empty":         func([]byte) []byte { return nil },
		"torn":          func(r []byte) []byte { return r[:len(r)-recordPiece] },
		"zeros":         func(r []byte) []byte { return make([]byte, len(r)) },
		"a flipped bit": func(r []byte) []byte { r[recordHead+recordPiece-1] ^= 1; return r },
		"too long":      func(r []byte) []byte { return append(r, make([]byte, maxRecord)...) },
	} {
		t.Run(name, func(t *testing.T) {
			v := newVolume(t)
			files, refs := twoPacks(v)
			path := newIndex(v.dir, v.options).path(refs[0].Pack)
			record, err := os.ReadFile(path)
			must(t, err)
			must(t, os.WriteFile(path, damage(record), 0o600))
			if w := v.open(); w.Has(refs[0]) || !w.Has(refs[1]) {
				t.Errorf("has the damaged one: %t; has the other: %t", w.Has(refs[0]), w.Has(refs[1]))
			}
			snapshot, _ := v.backUp(files...)
			v.wantRestores(snapshot, files...)
		})
	}
}

func TestPacksAreNotUsedAgainWhereTheyCannotBeRead(t *testing.T) {
	for name, change := range map[string]func(*volume){
		"another destination": func(v *volume) { v.options.Destination, v.options.Usable = "other", nil },
		"a file":              func(v *volume) { v.options.Destination, v.options.Usable = "", nil },
		"another key":         func(v *volume) { v.key = newKey(t); v.options.Recipient = v.key.Recipient() },
		"deleted":             func(v *volume) { clear(v.packs) },
		"too old": func(v *volume) {
			now := time.Now()
			v.options.Usable = func(_ Info, written time.Time) bool {
				return written.After(now) || written.Before(now.Add(-time.Hour))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVolume(t)
			files, refs := twoPacks(v)
			change(v)
			w := v.open()
			if w.Has(refs[0]) || w.NewStream(t.Context()).Use(refs[1]) == nil {
				t.Error("an earlier piece may be used")
			}
			clear(v.packs)
			refs, err := store(t.Context(), w, files...)
			must(t, err)
			v.wantRestores(v.finish(w, refs), files...)
		})
	}
}

func TestABackupToAFileLeavesTheIndexAlone(t *testing.T) {
	v := newVolume(t)
	data := noise(1, 100_000)
	v.backUp(data)
	before, err := filepath.Glob(v.dir + "/*")
	must(t, err)
	v.options.Destination = ""
	v.backUp(data, noise(2, 100))
	after, err := filepath.Glob(v.dir + "/*")
	must(t, err)
	v.options.Destination = "shelf"
	if _, sent := v.backUp(data); sent != 0 || !slices.Equal(before, after) {
		t.Errorf("%d bytes were sent; the index was %v, and then %v", sent, before, after)
	}
}

func TestASnapshotListsOnlyThePacksThatItUses(t *testing.T) {
	v := newVolume(t)
	files, refs := twoPacks(v)
	w := v.open()
	beyond := refs[1]
	beyond.Offset++
	if w.Has(beyond) || w.Has(Ref{}) {
		t.Error("the writer has a piece that was never stored")
	}
	snapshot := v.finish(w, refs[1:])
	if slices.ContainsFunc(snapshot.Packs, func(i Info) bool { return i.Serial == refs[0].Pack }) {
		t.Error("a pack that is not used is listed")
	}
	v.wantRestores(snapshot, files[1])
	if _, err := w.Put(t.Context(), files[0]); err == nil {
		t.Error("a finished writer takes more")
	}
	if v.open().Has(refs[0]) {
		t.Error("the index keeps a pack that will be pruned")
	}
}

func TestPacksThatAreMostlyDeadAreLetGoWithinABudget(t *testing.T) {
	v := newVolume(t)
	const count, size, changes = 200, 2000, 20
	files := slices.Collect(slices.Chunk(noise(0, count*size), size))
	random := rand.New(rand.NewPCG(1, 2))
	var snapshot Snapshot
	for round := range 60 {
		// Each round leaves one file for good among those that soon change again.
		for i := range changes {
			files[i] = noise(round*count+i+1, size)
		}
		files[changes+random.IntN(count-changes)] = noise(-round-1, size)
		var sent int
		snapshot, sent = v.backUp(files...)
		if round > 0 && sent > count*size*3/4 {
			t.Fatalf("round %d sent %d bytes", round, sent)
		}
		maps.DeleteFunc(v.packs, func(sum [32]byte, _ []byte) bool {
			return !slices.ContainsFunc(snapshot.Packs, func(i Info) bool { return i.Sum == sum })
		})
	}
	v.wantRestores(snapshot, files...)
	var kept int64
	for _, info := range snapshot.Packs {
		kept += info.Size
	}
	if kept > 2*count*size {
		t.Errorf("%d packs of %d bytes hold %d", len(snapshot.Packs), kept, count*size)
	}
}

func TestWhichPacksAreRepacked(t *testing.T) {
	const mib = 1 << 20
	pack := func(serial uint64, plain, used int64) *usage {
		return &usage{Info: Info{Serial: serial, Size: plain}, plain: plain, used: used, touched: 1<<64 - 1}
	}
	many := func(n int, size int64) (packs []*usage) {
		for i := range n {
			packs = append(packs, pack(uint64(1000+i), size+int64(i), size+int64(i)))
		}
		return packs
	}
	oneOften := pack(1, 8*mib, 100*mib)
	oneOften.touched = 1
	for name, c := range map[string]struct {
		packs []*usage
		want  []uint64
	}{
		"none that is half alive":   {[]*usage{pack(1, 8*mib, 4*mib)}, nil},
		"always the most dead":      {[]*usage{pack(1, 8*mib, 3*mib), pack(2, 8*mib, 2*mib)}, []uint64{2}},
		"one piece, used often":     {[]*usage{oneOften}, []uint64{1}},
		"not a few small ones":      {many(maxSmall, 1000), nil},
		"the smallest of very many": {many(maxSmall+1, 1000), []uint64{1000}},
		"as many as the budget has": {
			append(many(100, 8*mib), pack(1, 8*mib, 3*mib), pack(2, 8*mib, mib), pack(3, 8*mib, 7*mib/2),
				pack(4, 8*mib, 2*mib)),
			[]uint64{2, 4, 1},
		},
	} {
		if got := toRepack(c.packs); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAFileThatCannotBeReadDoesNotSpoilTheNext(t *testing.T) {
	v := newVolume(t)
	w := v.open()
	broken := io.MultiReader(bytes.NewReader(noise(1, 300_000)), iotest.ErrReader(io.ErrUnexpectedEOF))
	err := w.Store(t.Context(), broken, func([]byte, Ref) error { return nil })
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
	for _, size := range []int{0, MaxPiece + 1} {
		if _, err := w.Put(t.Context(), make([]byte, size)); err == nil {
			t.Errorf("a piece of %d bytes was taken", size)
		}
	}
	data := noise(2, 300_000)
	refs, err := store(t.Context(), w, data)
	must(t, err)
	v.wantRestores(v.finish(w, refs), data)
}

func TestAnIndexThatCannotBeWrittenFailsTheBackup(t *testing.T) {
	v := newVolume(t)
	w := v.open()
	ref, err := w.Put(t.Context(), []byte("data"))
	must(t, err)
	must(t, os.Symlink("/dev/full", w.index.path(ref.Pack)))
	if err := w.Flush(t.Context()); err == nil {
		t.Error("the flush succeeded")
	}
}

func TestASinkThatHangsHoldsUpNeitherHasNorTheEnd(t *testing.T) {
	data := noise(1, 3*MaxSize)
	for _, end := range []string{"cancel", "close"} {
		synctest.Test(t, func(t *testing.T) {
			v := newVolume(t)
			v.before = func(ctx context.Context, _ int) error { <-ctx.Done(); return ctx.Err() }
			w := v.open()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			ref, err := w.Put(ctx, []byte("first"))
			must(t, err)
			done := make(chan error, 1)
			go func() { _, err := store(ctx, w, data); done <- err }()
			synctest.Wait()
			if len(done) > 0 || !w.Has(ref) {
				t.Error("the writer took more than two packs, or forgot a piece")
			}
			if end == "cancel" {
				cancel()
			} else {
				must(t, w.Close())
			}
			if err := <-done; err == nil {
				t.Error("the data counts as stored")
			}
			if _, err := w.NewStream(t.Context()).Finish(); err == nil {
				t.Error("the snapshot was finished")
			}
		})
	}
}

func TestFilesAreStoredSideBySide(t *testing.T) {
	v := newVolume(t)
	w := v.open()
	files := slices.Collect(slices.Chunk(noise(1, 12<<20), 3<<20))
	refs := make([][]Ref, len(files))
	var group sync.WaitGroup
	for i, file := range files {
		group.Go(func() { refs[i], _ = store(t.Context(), w, file) })
	}
	group.Wait()
	v.wantRestores(v.finish(w, slices.Concat(refs...)), files...)
}

func TestAsManyPacksAreSentAtOnceAsWasAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVolume(t)
		v.options.Uploads = 2
		var running atomic.Int32
		proceed := make(chan struct{})
		v.before = func(context.Context, int) error { running.Add(1); <-proceed; return nil }
		w := v.open()
		_, err := store(t.Context(), w, noise(1, 2*MaxSize))
		must(t, err)
		done := make(chan error)
		go func() { done <- w.Flush(t.Context()) }()
		synctest.Wait()
		atOnce := running.Load()
		close(proceed)
		must(t, <-done)
		if atOnce != 2 || len(v.packs) != 3 {
			t.Errorf("%d of %d packs were sent at once", atOnce, len(v.packs))
		}
	})
}
