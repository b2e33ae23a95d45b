package packs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"filippo.io/age"
)

func TestABadPackIsNamed(t *testing.T) {
	flip := func(at func(size int) int) func(*volume, []byte) []byte {
		return func(_ *volume, pack []byte) []byte {
			pack[at(len(pack))] ^= 1
			return pack
		}
	}
	foreign := func(v *volume, size int) []byte {
		snapshot, _ := v.backUp(noise(2, size))
		return v.packs[snapshot.Packs[0].Sum]
	}
	for _, size := range []int{wholePack / 2, 4 * wholePack} {
		for name, c := range map[string]struct {
			spoil func(*volume, []byte) []byte
			want  error
		}{
			"missing":      {nil, ErrMissing},
			"empty":        {func(*volume, []byte) []byte { return nil }, ErrDamaged},
			"cut short":    {func(_ *volume, pack []byte) []byte { return pack[:len(pack)-1] }, ErrDamaged},
			"its header":   {flip(func(int) int { return 3 }), ErrDamaged},
			"its middle":   {flip(func(size int) int { return size / 3 }), ErrDamaged},
			"its end":      {flip(func(size int) int { return size - 1 }), ErrDamaged},
			"another":      {func(v *volume, _ []byte) []byte { return foreign(v, size) }, ErrDamaged},
			"a stranger's": {func(*volume, []byte) []byte { return foreign(newVolume(t), 2*size) }, ErrWrongKey},
		} {
			t.Run(fmt.Sprint(name, " of ", size), func(t *testing.T) {
				v := newVolume(t)
				snapshot, _ := v.backUp(noise(1, size))
				sum := snapshot.Packs[0].Sum
				if c.spoil == nil {
					delete(v.packs, sum)
				} else {
					v.packs[sum] = c.spoil(v, v.packs[sum])
				}
				named := fmt.Sprintf("pack %x", sum)
				_, err := restore(t.Context(), v.reader(snapshot), snapshot.Root)
				if !errors.Is(err, c.want) || !strings.Contains(err.Error(), named) {
					t.Errorf("reading: %v", err)
				}
				err = v.reader(snapshot).Check(t.Context(), nil)
				if !isFault(err) || !strings.Contains(err.Error(), named) {
					t.Errorf("checking: %v", err)
				}
			})
		}
	}
}

func seal(t testing.TB, key *age.X25519Identity, plain []byte) []byte {
	var sealed bytes.Buffer
	w, err := age.Encrypt(&sealed, key.Recipient())
	must(t, err)
	_, err = w.Write(plain)
	must(t, err)
	must(t, w.Close())
	return sealed.Bytes()
}

// forge stores a pack with the serial 1, as anybody could who knows the recovery key's public half.
func (v *volume) forge(plain []byte) *Reader {
	pack := seal(v.t, v.key, plain)
	info := Info{Serial: 1, Sum: sha256.Sum256(pack), Size: int64(len(pack))}
	v.packs[info.Sum] = pack
	return NewReader([]Info{info}, v.read, v.key)
}

func TestAForgedPackGivesNoData(t *testing.T) {
	ref := Ref{Pack: 1, Size: 4, Sum: sha256.Sum256([]byte("true"))}
	pack := func(data string, blocks ...block) []byte { return appendTable([]byte(data), 1, blocks) }
	honest := pack("true", block{size: 4, stored: 4})
	if got, err := newVolume(t).forge(honest).Read(t.Context(), ref); err != nil || string(got) != "true" {
		t.Fatalf("got %q, %v", got, err)
	}
	// This frame of zstd expands to 2 MiB.
	bomb := "\x28\xb5\x2f\xfd\x00\x38" + strings.Repeat("\x02\x00\x10x", 15) + "\x03\x00\x10x"
	for name, plain := range map[string][]byte{
		"other data":        pack("lies", block{size: 4, stored: 4}),
		"nothing":           nil,
		"no blocks":         pack(""),
		"a short block":     pack("tru", block{size: 3, stored: 3}),
		"a huge block":      pack("true", block{size: 1 << 31, stored: 4}),
		"not zstd":          pack("true", block{size: 5, stored: 4}),
		"a bomb":            pack(bomb, block{size: maxBlock, stored: int64(len(bomb))}),
		"beyond the end":    pack("true", block{size: 400, stored: 400}),
		"blocks that cross": pack("truetrue", block{size: 4, stored: 4}, block{size: 4, stored: 4}),
		"another serial":    appendTable([]byte("true"), 2, []block{{size: 4, stored: 4}}),
	} {
		if got, err := newVolume(t).forge(plain).Read(t.Context(), ref); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	if err := newVolume(t).forge(pack("true", block{size: 5, stored: 4})).Check(t.Context(), nil); err == nil {
		t.Error("a block that does not open passes the check")
	}
	honest[len(honest)-1]++
	if _, err := newVolume(t).forge(honest).Read(t.Context(), ref); !errors.Is(err, ErrNewer) {
		t.Errorf("a later version: %v", err)
	}
}

func FuzzAPackIsReadWithoutAPanic(f *testing.F) {
	f.Add(appendTable([]byte("true"), 1, []block{{size: 4, stored: 4}}), uint32(1), uint32(3))
	f.Add(appendTable([]byte("true"), 1, []block{{size: 9, stored: 4}}), uint32(1<<32-1), uint32(1<<32-1))
	key := newKey(f)
	f.Fuzz(func(t *testing.T, plain []byte, offset, size uint32) {
		v := &volume{shelf: &shelf{packs: map[[sha256.Size]byte][]byte{}}, t: t, key: key}
		r := v.forge(plain)
		if _, err := r.Read(t.Context(), Ref{Pack: 1, Offset: offset, Size: size}); !isFault(err) {
			t.Errorf("a piece with the wrong sum gave %v", err)
		}
		if err := r.Check(t.Context(), nil); err != nil && !isFault(err) {
			t.Error(err)
		}
	})
}

func TestABadRootIsRefused(t *testing.T) {
	v := newVolume(t)
	snapshot, _ := v.backUp([]byte("data"))
	root := func(version, depth byte) []byte {
		return seal(t, v.key, Ref{Pack: 1, Size: 1}.Append(append([]byte(rootMagic), version, depth)))
	}
	for name, c := range map[string]struct {
		root []byte
		want error
	}{
		"none":            {nil, ErrDamaged},
		"cut short":       {snapshot.Root[:len(snapshot.Root)-1], ErrDamaged},
		"something else":  {seal(t, v.key, []byte(rootMagic)), ErrDamaged},
		"too deep":        {root(rootVersion, maxDepth+1), ErrDamaged},
		"newer":           {root(rootVersion+1, 0), ErrNewer},
		"another's packs": {root(rootVersion, 0), ErrMissing},
	} {
		if _, err := restore(t.Context(), v.reader(snapshot), c.root); !errors.Is(err, c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAStreamOfAnyLengthHasASmallRoot(t *testing.T) {
	// Zeros are cut at the least size, so this many need a list of lists.
	for size, wantDepth := range map[int]int{0: 0, 1: 0, minPiece: 0, 2 * minPiece: 1, 5500 * minPiece: 2} {
		v := newVolume(t)
		stream := v.open().NewStream(t.Context())
		_, err := io.CopyN(stream, zeros{}, int64(size))
		must(t, err)
		snapshot, err := stream.Finish()
		must(t, err)
		if _, depth, err := openRoot(snapshot.Root, v.key); err != nil || depth != wantDepth {
			t.Errorf("%d bytes have the depth %d (%v)", size, depth, err)
		}
		in, err := v.reader(snapshot).OpenStream(t.Context(), snapshot.Root)
		must(t, err)
		if n, err := io.Copy(io.Discard, in); err != nil || n != int64(size) {
			t.Errorf("%d of %d bytes came back (%v)", n, size, err)
		}
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// scattered stores rounds pieces in each of several packs, and returns them with the packs taking turns.
func scattered(v *volume, packs, rounds, size int) (Snapshot, []Ref) {
	v.options.Destination = ""
	w := v.open()
	refs := make([]Ref, packs*rounds)
	for pack := range packs {
		for round := range rounds {
			var err error
			refs[round*packs+pack], err = w.Put(v.t.Context(), noise(round*packs+pack, size))
			must(v.t, err)
		}
		must(v.t, w.Flush(v.t.Context()))
	}
	return v.finish(w, refs), refs
}

func TestScatteredPiecesAreFetchedSideBySideAndOnce(t *testing.T) {
	const packs, rounds, latency = 3 * requests, 5, 50 * time.Millisecond
	v := newVolume(t)
	snapshot, refs := scattered(v, packs, rounds, 1000)
	synctest.Test(t, func(t *testing.T) {
		r := NewReader(snapshot.Packs, func(ctx context.Context, info Info, offset int64, into []byte) error {
			time.Sleep(latency)
			return v.read(ctx, info, offset, into)
		}, v.key)
		start := time.Now()
		for some := range slices.Chunk(refs, packs) {
			_, err := r.ReadAll(t.Context(), some)
			must(t, err)
		}
		if took := time.Since(start); v.requests != packs || took != packs/requests*latency {
			t.Errorf("%d small packs took %d requests and %s", packs, v.requests, took)
		}
	})
}

func TestALargePackIsFetchedInFewRequestsAndOnlyWhereItIsNeeded(t *testing.T) {
	v := newVolume(t)
	snapshot, refs := scattered(v, 1, 100, 60_000)
	r := v.reader(snapshot)
	_, err := r.Read(t.Context(), refs[10])
	must(t, err)
	v.requests, v.bytesServed = 0, 0
	_, err = r.ReadAll(t.Context(), []Ref{refs[40], refs[70]})
	must(t, err)
	if v.requests != 2 || v.bytesServed > 600_000 {
		t.Errorf("two pieces took %d requests for %d bytes", v.requests, v.bytesServed)
	}
	v.requests, v.bytesServed = 0, 0
	_, err = r.ReadAll(t.Context(), refs)
	must(t, err)
	if v.requests > 4 || v.bytesServed > v.bytesStored*11/10 {
		t.Errorf("all pieces took %d requests for %d bytes", v.requests, v.bytesServed)
	}
}

func TestThePiecesBeforeABadOneAreReturned(t *testing.T) {
	v := newVolume(t)
	snapshot, refs := scattered(v, 3, 2, 100)
	i := slices.IndexFunc(snapshot.Packs, func(i Info) bool { return i.Serial == refs[2].Pack })
	delete(v.packs, snapshot.Packs[i].Sum)
	pieces, err := v.reader(snapshot).ReadAll(t.Context(), refs)
	if !errors.Is(err, ErrMissing) || len(pieces) != 2 || !bytes.Equal(pieces[1], noise(1, 100)) {
		t.Errorf("got %d pieces and %v", len(pieces), err)
	}
}

func TestASourceThatFailsIsNotTakenForDamageNorAskedOnAndOn(t *testing.T) {
	v := newVolume(t)
	snapshot, refs := scattered(v, 3*requests, 1, 100)
	down := fmt.Errorf("the connection broke: %w", io.ErrUnexpectedEOF)
	var calls atomic.Int32
	r := NewReader(snapshot.Packs, func(context.Context, Info, int64, []byte) error {
		calls.Add(1)
		return down
	}, v.key)
	if _, err := r.ReadAll(t.Context(), refs); !errors.Is(err, down) || isFault(err) || calls.Load() > requests {
		t.Errorf("reading: %v, after %d calls", err, calls.Load())
	}
	calls.Store(0)
	if err := r.Check(t.Context(), nil); !errors.Is(err, down) || isFault(err) || calls.Load() > checksAtOnce {
		t.Errorf("checking: %v, after %d calls", err, calls.Load())
	}

	// age hides some errors of what it reads from, so try each request of a large pack.
	v = newVolume(t)
	snapshot, refs = scattered(v, 1, 20, 60_000)
	for failing := range 3 {
		v.requests = 0
		r := NewReader(snapshot.Packs, func(ctx context.Context, info Info, offset int64, into []byte) error {
			if v.requests == failing {
				return down
			}
			return v.read(ctx, info, offset, into)
		}, v.key)
		if _, err := r.Read(t.Context(), refs[5]); !errors.Is(err, down) || isFault(err) {
			t.Errorf("request %d: %v", failing, err)
		}
		v.requests = failing + 1
		_, err := r.Read(t.Context(), refs[5])
		must(t, err)
	}
}

func TestACheckNamesSomeBadPacksAndCountsTheRest(t *testing.T) {
	v := newVolume(t)
	snapshot, _ := scattered(v, maxNamed+2, 1, 100) // the stream has a pack too
	clear(v.packs)
	err := v.reader(snapshot).Check(t.Context(), nil)
	if !errors.Is(err, ErrMissing) || strings.Count(err.Error(), "\n") != maxNamed ||
		!strings.HasSuffix(err.Error(), "and 3 more of the 23 packs") {
		t.Error(err)
	}
}

func TestACacheKeepsOnlySoMuch(t *testing.T) {
	c := cache[span]{limit: 1000}
	for i := range uint64(100) {
		c.put(i/2, span{offset: int64(i), data: make([]byte, 100)})
	}
	if last, _ := c.get(49); len(c.items) != 10 || last.offset != 99 {
		t.Errorf("it keeps %d, and the last is from %d", len(c.items), last.offset)
	}
}

func TestPacksThatTakeTurnsAreFetchedOnce(t *testing.T) {
	const packs, rounds = 4, 30
	v := newVolume(t)
	snapshot, refs := scattered(v, packs, rounds, 50_000)
	r := v.reader(snapshot)
	for some := range slices.Chunk(refs, packs) {
		_, err := r.ReadAll(t.Context(), some)
		must(t, err)
	}
	// Blocks that were compressed side by side may have changed places, and then a few chunks are fetched twice.
	if v.requests > len(refs)/2 || v.bytesServed > v.bytesStored*3/2 {
		t.Errorf("%d pieces of %d bytes took %d requests for %d", len(refs), v.bytesStored, v.requests, v.bytesServed)
	}
}
