package packs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	// checksAtOnce is how many whole packs Check has in memory.
	checksAtOnce = 4
	// maxNamed is how many bad packs Check names.
	maxNamed = 20
)

// Check reads every pack whole: its hash must be the one that it is listed with, and every block must open. It goes on
// after a pack that is missing or damaged, but not after a failure of the source. If progress is not nil, it is called
// with the bytes read so far, from one goroutine at a time.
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
	plain, err := pack.decrypt(v)
	if err != nil {
		return err
	}
	return r.withExpander(func(e *expander) error {
		for _, b := range pack.blocks {
			if _, err := e.expand(plain, b); err != nil {
				return err
			}
		}
		return nil
	})
}
