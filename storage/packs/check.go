package packs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	// checksAtOnce is how many whole packs Check has in memory.
	checksAtOnce = 4
	// maxNamed is how many bad packs Check names.
	maxNamed = 20
)

// seenBlocks has for each pack a bit for each block from which a sound piece has been read.
type seenBlocks struct {
	mu    sync.Mutex
	packs map[uint64]blockSet
}

type blockSet [maxBlocks/8 + 1]byte

func (s *seenBlocks) add(pack *sealedPack, wants []*want) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.packs == nil {
		s.packs = map[uint64]blockSet{}
	}
	set := s.packs[pack.info.Serial]
	for _, w := range wants {
		if i := slices.Index(pack.blocks, w.block); w.err == nil {
			set[i/8] |= 1 << (i % 8)
		}
	}
	s.packs[pack.info.Serial] = set
}

func (s *seenBlocks) of(serial uint64) blockSet {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.packs[serial]
}

// Check opens every block of every pack, but for those that the Reader has read already. A pack of which it has read
// nothing must also have the hash that it is listed with; in the others, age's tags cover every byte. It goes on after
// a pack that is missing or damaged, but not after a failure of the source. If progress is not nil, it is called with
// the bytes of the packs that are done, from one goroutine at a time.
func (r *Reader) Check(ctx context.Context, progress func(bytes int64)) error {
	var mu sync.Mutex
	var faults []error
	var bad int
	var done int64
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(checksAtOnce)
	for _, info := range r.packs {
		group.Go(func() error {
			if groupCtx.Err() != nil {
				return context.Cause(groupCtx)
			}
			err := r.checkPack(groupCtx, info)
			if err != nil && !isFault(err) {
				return info.failed(err)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				bad++
				faults = append(faults, info.failed(err))[:min(bad, maxNamed)]
			}
			if done += info.Size; progress != nil {
				progress(done)
			}
			return nil
		})
	}
	err := group.Wait()
	if bad > maxNamed {
		faults = append(faults, fmt.Errorf("and %d more of the %d packs", bad-maxNamed, len(r.packs)))
	}
	return errors.Join(append(faults, err)...)
}

func (r *Reader) checkPack(ctx context.Context, info Info) error {
	if info.Size <= 0 || info.Size > MaxSize {
		return ErrDamaged
	}
	v := &view{ctx: ctx, source: r.source, info: info}
	if seen := r.seen.of(info.Serial); seen != (blockSet{}) {
		return r.checkRest(v, seen)
	}
	whole, err := v.fetch(0, info.Size)
	if err != nil {
		return err
	}
	if sha256.Sum256(whole) != info.Sum {
		return ErrDamaged
	}
	pack, err := unseal(v, r.key)
	if err != nil {
		return err
	}
	return r.checkBlocks(v, pack, pack.blocks)
}

// checkRest fetches the blocks that have not been seen, with one request for each run of them.
func (r *Reader) checkRest(v *view, seen blockSet) error {
	pack, err := r.open(v.ctx, v.info.Serial)
	if err != nil {
		return errors.Unwrap(err) // Check names the pack.
	}
	var rest []block
	for i, b := range pack.blocks {
		if seen[i/8]&(1<<(i%8)) == 0 {
			rest = append(rest, b)
		}
	}
	slices.SortFunc(rest, func(a, b block) int { return cmp.Compare(a.at, b.at) })
	v.spans = slices.Clip(pack.spans)
	for i := 0; i < len(rest); {
		start, end := pack.chunksOf(rest[i])
		for ; i < len(rest); i++ {
			nextStart, nextEnd := pack.chunksOf(rest[i])
			if nextStart > end {
				break
			}
			end = nextEnd
		}
		if _, err := v.fetch(start, end-start); err != nil {
			return err
		}
	}
	return r.checkBlocks(v, pack, rest)
}

func (r *Reader) checkBlocks(v *view, pack *sealedPack, blocks []block) error {
	plain, err := pack.decrypt(v)
	if err != nil {
		return err
	}
	return r.withExpander(func(e *expander) error {
		for _, b := range blocks {
			if _, err := e.expand(plain, b); err != nil {
				return err
			}
		}
		return nil
	})
}
