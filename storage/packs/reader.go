package packs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"filippo.io/age"
	"golang.org/x/sync/errgroup"
)

const (
	// requests is how many calls of a Source run at once.
	requests = 16
	// Blocks with no more than maxGap bytes between them are fetched in one request, of up to about maxRequest bytes.
	maxGap     = 256 << 10
	maxRequest = 2 << 20
	// cacheSize bounds each of two caches. It holds the ends of a thousand packs, or a block of each of three hundred.
	cacheSize = 64 << 20
)

// A Reader reads the pieces of one snapshot. It is safe for concurrent use.
type Reader struct {
	packs  []Info
	source Source
	key    age.Identity

	// busy has an element for each request that runs.
	busy      chan struct{}
	expanders sync.Pool

	opened cache[*sealedPack]
	// lastBlocks has the block of each pack that was read last. Packs are filled in the order in which a restore reads,
	// so the next piece that is wanted from a pack is often in it.
	lastBlocks cache[span]
	seen       seenBlocks
}

// NewReader reads from a snapshot's packs, and from no others.
func NewReader(packs []Info, source Source, key age.Identity) *Reader {
	packs = slices.Clone(packs)
	slices.SortFunc(packs, bySerial)
	r := &Reader{packs: packs, key: key, busy: make(chan struct{}, requests)}
	r.opened.limit, r.lastBlocks.limit = cacheSize, cacheSize
	r.source = func(ctx context.Context, pack Info, offset int64, into []byte) error {
		select {
		case r.busy <- struct{}{}:
			defer func() { <-r.busy }()
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return source(ctx, pack, offset, into)
	}
	return r
}

func bySerial(a, b Info) int { return cmp.Compare(a.Serial, b.Serial) }

// Read returns one piece, checked against its sum.
func (r *Reader) Read(ctx context.Context, ref Ref) ([]byte, error) {
	pieces, err := r.ReadAll(ctx, []Ref{ref})
	if err != nil {
		return nil, err
	}
	return pieces[0], nil
}

// A want is a piece that ReadAll was asked for.
type want struct {
	Ref
	block block
	data  []byte
	err   error
}

// ReadAll returns pieces, each checked against its sum. It reads packs side by side, and neighbours in one request, so
// it is much quicker than Read for each. If it fails, it returns the pieces before the first that it could not read.
func (r *Reader) ReadAll(ctx context.Context, refs []Ref) ([][]byte, error) {
	wants := make([]want, len(refs))
	byPack := map[uint64][]*want{}
	for i, ref := range refs {
		wants[i].Ref = ref
		byPack[ref.Pack] = append(byPack[ref.Pack], &wants[i])
	}
	// A source that fails may take long over each request, so no more are made after its first failure.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var group errgroup.Group
	group.SetLimit(requests)
	for serial, wants := range byPack {
		group.Go(func() error {
			r.readPack(ctx, serial, wants)
			for _, w := range wants {
				if w.err != nil && !isFault(w.err) {
					stop(w.err)
				}
			}
			return nil
		})
	}
	_ = group.Wait() // each want has its own error
	pieces := make([][]byte, 0, len(wants))
	for _, w := range wants {
		if w.err != nil && !isFault(w.err) {
			return pieces, context.Cause(ctx)
		}
		if w.err != nil {
			return pieces, w.err
		}
		pieces = append(pieces, w.data)
	}
	return pieces, nil
}

// isFault reports whether an error is the fault of a pack, and not of the way to it.
func isFault(err error) bool {
	return slices.ContainsFunc([]error{ErrMissing, ErrDamaged, ErrWrongKey, ErrNewer}, func(fault error) bool {
		return errors.Is(err, fault)
	})
}

func failAll(wants []*want, err error) {
	for _, w := range wants {
		w.err = err
	}
}

// readPack gives each want its data or its error.
func (r *Reader) readPack(ctx context.Context, serial uint64, wants []*want) {
	pack, err := r.open(ctx, serial)
	if err != nil {
		failAll(wants, err)
		return
	}
	var found []*want
	for _, w := range wants {
		var there bool
		if w.block, there = pack.blockOf(w.Ref); there && w.Size > 0 && w.Size <= MaxPiece {
			found = append(found, w)
		} else {
			w.err = pack.info.failed(ErrDamaged)
		}
	}
	slices.SortFunc(found, func(a, b *want) int { return cmp.Compare(a.block.at, b.block.at) })
	lastBlock, _ := r.lastBlocks.get(serial)
	var group sync.WaitGroup
	for len(found) > 0 {
		near := found[:neighbours(found)]
		found = found[len(near):]
		v := &view{ctx: ctx, source: r.source, info: pack.info, spans: append(slices.Clip(pack.spans), lastBlock)}
		isLast := len(found) == 0
		group.Go(func() {
			if err := r.readRange(v, pack, near, isLast); err != nil {
				failAll(near, pack.info.failed(err))
			}
		})
	}
	group.Wait()
}

// neighbours returns how many of the first wants to fetch together.
func neighbours(wants []*want) int {
	for n := 1; n < len(wants); n++ {
		last, next := wants[n-1].block, wants[n].block
		if next.at-last.at-last.stored > maxGap || next.at-wants[0].block.at > maxRequest {
			return n
		}
	}
	return len(wants)
}

// readRange returns an error that concerns all of the wants. Damage to a block concerns only those in it.
func (r *Reader) readRange(v *view, pack *sealedPack, wants []*want, keepLast bool) error {
	last := wants[len(wants)-1].block
	start, _ := pack.chunksOf(wants[0].block)
	lastStart, end := pack.chunksOf(last)
	for _, s := range v.spans { // what is at hand need not be fetched again
		if s.offset <= start && start < s.end() {
			start = s.end()
		}
	}
	if start < end {
		if _, err := v.fetch(start, end-start); err != nil {
			return err
		}
	}
	plain, err := pack.decrypt(v)
	if err != nil {
		return err
	}
	if keepLast && pack.info.Size > wholePack {
		kept := span{lastStart, make([]byte, end-lastStart)}
		if _, err := v.ReadAt(kept.data, kept.offset); err != nil {
			return err
		}
		r.lastBlocks.put(pack.info.Serial, kept)
	}
	return r.withExpander(func(e *expander) error {
		e.serve(plain, pack.info, wants)
		r.seen.add(pack, wants)
		return nil
	})
}

// serve copies out pieces that are in the order of their blocks.
func (e *expander) serve(pack io.ReaderAt, info Info, wants []*want) {
	var pieces []byte
	var err error
	for i, w := range wants {
		if i == 0 || w.block != wants[i-1].block {
			pieces, err = e.expand(pack, w.block)
		}
		if err == nil {
			w.data = slices.Clone(pieces[int64(w.Offset)-w.block.start:][:w.Size])
		}
		if err != nil || sha256.Sum256(w.data) != w.Sum {
			w.err = info.failed(ErrDamaged)
		}
	}
}

func (r *Reader) withExpander(use func(*expander) error) error {
	e, pooled := r.expanders.Get().(*expander)
	if !pooled {
		var err error
		if e, err = newExpander(); err != nil {
			return err
		}
	}
	defer r.expanders.Put(e)
	return use(e)
}

func (r *Reader) open(ctx context.Context, serial uint64) (*sealedPack, error) {
	if pack, found := r.opened.get(serial); found {
		return pack, nil
	}
	i, listed := slices.BinarySearchFunc(r.packs, Info{Serial: serial}, bySerial)
	if !listed {
		return nil, fmt.Errorf("the pack with the serial %016x, which the backup does not list: %w", serial, ErrMissing)
	}
	pack, err := unseal(&view{ctx: ctx, source: r.source, info: r.packs[i]}, r.key)
	if err != nil {
		return nil, r.packs[i].failed(err)
	}
	r.opened.put(serial, pack)
	return pack, nil
}
