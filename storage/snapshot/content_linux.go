package snapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/packs"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

const (
	// batchSize is how many extents are compared at a time. A worker gets at least shareSize of them.
	batchSize, shareSize = 1024, 16
)

// record writes an item to the delta, with its data. Unless old is nil, it has the extents that the path had before.
func (p *pass) record(ctx context.Context, item *filetree.Item, old *catalog.Decoder) error {
	entry := catalog.Entry{Entry: item.Entry, Stamp: item.Stamp}
	if item.Kind != filetree.Regular {
		return p.delta.entry(entry)
	}
	// A file that is written silently shows in a walk. It is looked at in each pass, for as long as it keeps changing.
	if old != nil && !p.changes.lost && item.Stamp != p.old.entry.Stamp {
		p.carried.touch(item.Stamp.Inode, false)
	}
	if first, ok := p.links[item.Stamp.Inode]; ok && first.stamp == item.Stamp {
		return p.recordLink(entry, first)
	}
	file, err := item.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	entry.Flags = p.proofFor(file, item.Stamp)
	p.rememberLink(entry)
	if err := p.delta.entry(entry); err != nil {
		return err
	}
	extents, size := oldExtents{decoder: old}, int64(0)
	for data, err := range file.Ranges(item.Size) {
		if err != nil {
			return err
		}
		if err := p.readRange(ctx, file, data, &extents); err != nil {
			return fmt.Errorf("copy %s: %w", filetree.Quote(item.Path), err)
		}
		size += data.Size
	}
	p.noteRead(entry, size)
	if p.spool == nil || p.held.has(item.Stamp.Inode) {
		return nil
	}
	// Where the kernel reports nothing, this is the only sign of a process that was not paused.
	after, err := file.Stamp()
	if err == nil && after != item.Stamp {
		return fmt.Errorf("%s: %w", filetree.Quote(item.Path), errChanged)
	}
	return err
}

// readRange keeps the old extents that still match a range of data, and takes what lies between them.
func (p *pass) readRange(ctx context.Context, file *filetree.File, data filetree.Range, old *oldExtents) error {
	done := data.Offset
	for {
		var err error
		if p.batch, err = old.within(data, p.batch[:0]); err != nil {
			return err
		}
		if len(p.batch) == 0 {
			return p.takeRange(ctx, file, done, data.Offset+data.Size)
		}
		matching, err := p.matching(ctx, file, p.batch)
		if err != nil {
			return err
		}
		for _, extent := range matching {
			if err := p.takeRange(ctx, file, done, extent.Offset); err != nil {
				return err
			}
			if err := p.delta.extent(extent); err != nil {
				return err
			}
			done = endOf(extent)
		}
	}
}

func endOf(e catalog.Extent) int64 { return e.Offset + int64(e.Ref.Size) }

// oldExtents hands out the extents of a record, in order.
type oldExtents struct {
	// decoder is nil once it has no more. ahead has been read from it and not handed out, unless its size is zero.
	decoder *catalog.Decoder
	ahead   catalog.Extent
}

// within appends the next extents that lie wholly in a range, up to a batch.
func (o *oldExtents) within(data filetree.Range, batch []catalog.Extent) ([]catalog.Extent, error) {
	for o.decoder != nil && len(batch) < batchSize {
		if o.ahead.Ref.Size == 0 {
			var err error
			if o.ahead, err = o.decoder.NextExtent(); errors.Is(err, io.EOF) {
				o.decoder = nil
				break
			} else if err != nil {
				return nil, err
			}
		}
		if endOf(o.ahead) > data.Offset+data.Size {
			break
		}
		if o.ahead.Offset >= data.Offset {
			batch = append(batch, o.ahead)
		}
		o.ahead = catalog.Extent{}
	}
	return batch, nil
}

// matching returns those of the extents that the file still has, and whose pieces may be used. It overwrites them.
func (p *pass) matching(ctx context.Context, file *filetree.File, extents []catalog.Extent) ([]catalog.Extent, error) {
	extents = slices.DeleteFunc(extents, func(e catalog.Extent) bool { return !p.Writer.Has(e.Ref) })
	var size int64
	for _, extent := range extents {
		size += int64(extent.Ref.Size)
	}
	var work errgroup.Group
	var err error
	if len(extents) <= shareSize {
		err = p.strikeOut(ctx, file, extents, p.pieceBuffer(0))
	} else {
		for i, share := range slices.Collect(slices.Chunk(extents, max(shareSize, len(extents)/workers()+1))) {
			buffer := p.pieceBuffer(i)
			work.Go(func() error { return p.strikeOut(ctx, file, share, buffer) })
		}
		err = work.Wait()
	}
	p.meter.advance(0, size)
	return slices.DeleteFunc(extents, func(e catalog.Extent) bool { return e.Ref.Size == 0 }), err
}

// strikeOut empties the extents whose hashes differ from the file's.
func (p *pass) strikeOut(ctx context.Context, file *filetree.File, extents []catalog.Extent, buffer []byte) error {
	for i, extent := range extents {
		if err := ctx.Err(); err != nil {
			return err
		}
		piece := buffer[:extent.Ref.Size]
		n, err := file.ReadAt(piece, extent.Offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if n < len(piece) || p.header.quickHash(piece) != extent.Quick {
			extents[i] = catalog.Extent{}
		}
	}
	return nil
}

func (p *pass) pieceBuffer(worker int) []byte {
	for len(p.pieces) <= worker {
		p.pieces = append(p.pieces, make([]byte, packs.MaxPiece))
	}
	return p.pieces[worker]
}

// takeRange stores a part of a file, or spools it. A file that has shrunk gives less, and a later pass reads it again.
func (p *pass) takeRange(ctx context.Context, file *filetree.File, start, end int64) error {
	if start == end {
		return nil
	}
	if p.spool == nil {
		return p.store(ctx, p.delta, start, io.NewSectionReader(file, start, end-start))
	}
	for start < end {
		if err := ctx.Err(); err != nil {
			return err
		}
		piece := p.pieceBuffer(0)[:min(packs.MaxPiece, end-start)]
		n, err := file.ReadAt(piece, start)
		if errors.Is(err, io.EOF) {
			return errChanged
		}
		if err != nil {
			return err
		}
		// An extent in the spool has its place there instead of a pack, and no sum.
		ref := packs.Ref{Pack: uint64(p.spool.end()), Size: uint32(n)}
		if err := p.delta.extent(catalog.Extent{Offset: start, Ref: ref}); err != nil {
			return err
		}
		if _, err := p.spool.Write(piece); err != nil {
			return err
		}
		start += int64(n)
		p.meter.advance(0, int64(n))
	}
	return nil
}

func placeInSpool(e catalog.Extent) (offset int64, spooled bool) {
	return int64(e.Ref.Pack), e.Ref.Sum == [sha256.Size]byte{}
}
