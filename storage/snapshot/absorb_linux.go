package snapshot

import (
	"context"
	"io"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

// absorb replaces the table with one that has a pass's delta in it. Each entry goes through edit on the way.
func (c *capture) absorb(ctx context.Context, p *pass, edit func(*catalog.Entry)) error {
	out, err := newTable(c.room, c.header)
	if err != nil {
		return err
	}
	if err := p.merge(ctx, out, edit); err != nil {
		out.close()
		return err
	}
	c.table.close()
	c.table = out.table
	return nil
}

func (p *pass) merge(ctx context.Context, out *tableWriter, edit func(*catalog.Entry)) error {
	old, delta := &cursor{table: p.table}, &cursor{table: p.delta.table}
	if err := old.moveTo(0); err != nil {
		return err
	}
	if err := delta.moveTo(0); err != nil {
		return err
	}
	for !old.done() || !delta.done() {
		if err := ctx.Err(); err != nil {
			return err
		}
		p.meter.advance(0, 0)
		from := delta
		if delta.done() || !old.done() && filetree.Compare(old.entry.Path, delta.entry.Path) < 0 {
			from = old
		} else if !old.done() && old.entry.Path == delta.entry.Path {
			if err := old.next(); err != nil {
				return err
			}
		}
		if from.entry.Flags != gone {
			edit(&from.entry)
			if err := p.copyRecord(ctx, out, from); err != nil {
				return err
			}
		}
		if err := from.next(); err != nil {
			return err
		}
	}
	return out.finish()
}

// copyRecord stores the parts of a file that are in the spool. Those that are next to each other are cut as one.
func (p *pass) copyRecord(ctx context.Context, out *tableWriter, from *cursor) error {
	if err := out.entry(from.entry); err != nil {
		return err
	}
	var run filetree.Range
	var inSpool int64
	storeRun := func() error {
		size := run.Size
		if run.Size = 0; size == 0 {
			return nil
		}
		return p.store(ctx, out, run.Offset, io.NewSectionReader(p.spool.file, inSpool, size))
	}
	err := from.extents(func(e catalog.Extent) error {
		at, spooled := placeInSpool(e)
		if !spooled || e.Offset != run.Offset+run.Size {
			if err := storeRun(); err != nil {
				return err
			}
		}
		if !spooled {
			return out.extent(e)
		}
		if run.Size == 0 {
			run.Offset, inSpool = e.Offset, at
		}
		run.Size += int64(e.Ref.Size)
		return nil
	})
	if err != nil {
		return err
	}
	return storeRun()
}
