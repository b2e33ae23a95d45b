package snapshot

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

// targetBudget is the memory for a pass's targets. With more, it walks everything.
const targetBudget = 4 << 20

// A pass compares the volume with the table, and writes the records that differ to a delta.
type pass struct {
	*capture
	changes *changes
	// spool takes what has changed, if the pods are paused. It is nil in a live pass.
	spool *scratch
	delta *tableWriter
	// old is at the first record of the table that the pass has not dealt with.
	old   *cursor
	found int64
	// links has files with several names that the pass has read, by their inodes.
	links map[uint64]link
	// These are buffers.
	encoded []byte
	batch   []catalog.Extent
	pieces  [][]byte
}

func (p *pass) close() {
	if p == nil {
		return
	}
	p.spool.close()
	if p.delta != nil {
		p.delta.close()
	}
}

func (p *pass) run(ctx context.Context) (err error) {
	if p.delta, err = newTable(p.room, p.header); err != nil {
		return err
	}
	p.old = &cursor{table: p.table}
	targets, err := p.targets()
	if err != nil {
		return err
	}
	var walked *target
	for _, t := range targets {
		if walked != nil && filetree.Within(t.path, walked.path) {
			continue
		}
		if err := p.compare(ctx, &t); err != nil {
			return err
		}
		if t.deep {
			walked = &t
		}
	}
	p.links, p.batch, p.pieces = nil, nil, nil
	if p.spool != nil {
		if err := p.spool.Flush(); err != nil {
			return err
		}
	}
	return p.delta.finish()
}

// A target is a path that a pass looks at.
type target struct {
	path string
	// deep asks for all below it as well.
	deep bool
	// from is the number of its record, or of one before it.
	from int64
}

// targets turns the changes into paths, in the order of a walk.
func (p *pass) targets() ([]target, error) {
	everything := []target{{deep: true}}
	if p.changes.lost || p.changes.everywhere {
		return everything, nil
	}
	var targets []target
	size := 0
	add := func(t target) bool {
		size += len(t.path) + 64
		targets = append(targets, t)
		return size <= targetBudget
	}
	err := p.table.find(p.changes.touched, func(record int64) (bool, error) {
		if err := p.old.moveTo(record); err != nil {
			return false, err
		}
		entry := &p.old.entry
		if entry.Kind == filetree.Directory {
			for name := range p.changes.names[entry.Stamp.Inode] {
				if !add(target{path: filetree.Join(entry.Path, name), deep: true, from: record}) {
					return false, nil
				}
			}
		}
		return add(target{path: entry.Path, from: record}), nil
	})
	if err != nil || size > targetBudget {
		return everything, err
	}
	slices.SortFunc(targets, func(a, b target) int {
		if order := filetree.Compare(a.path, b.path); order != 0 || a.deep == b.deep {
			return order
		}
		if a.deep {
			return -1
		}
		return 1
	})
	p.old = &cursor{table: p.table}
	return targets, nil
}

// compare deals with one target. It makes that deep, unless it is the directory that the table has there.
func (p *pass) compare(ctx context.Context, t *target) error {
	if err := p.old.seek(max(t.from, p.old.record), t.path); err != nil {
		return err
	}
	exists := false
	err := p.tree.Walk(ctx, t.path, func(item *filetree.Item) error {
		exists = true
		t.deep = t.deep || item.Kind != filetree.Directory || p.old.done() ||
			p.old.entry.Kind != filetree.Directory || p.old.entry.Stamp.Inode != item.Stamp.Inode
		if err := p.visit(ctx, item); err != nil || t.deep {
			return err
		}
		return fs.SkipDir
	})
	if !exists && t.path != "" && errors.Is(err, fs.ErrNotExist) {
		t.deep, err = true, nil
	}
	if err != nil || !t.deep {
		return err
	}
	return p.dropWhile(ctx, func(path string) bool { return filetree.Within(path, t.path) })
}

// dropWhile removes the next records of the table.
func (p *pass) dropWhile(ctx context.Context, drop func(path string) bool) error {
	for !p.old.done() && drop(p.old.entry.Path) {
		if err := ctx.Err(); err != nil {
			return err
		}
		p.meter.advance(0, 0)
		if err := p.delta.entry(catalog.Entry{Entry: p.old.entry.Entry, Flags: gone}); err != nil {
			return err
		}
		if err := p.old.next(); err != nil {
			return err
		}
	}
	return nil
}

// visit deals with an item, and with the table's records up to its path.
func (p *pass) visit(ctx context.Context, item *filetree.Item) error {
	if item.Path != "" {
		p.found++
	}
	p.meter.advance(p.found, 0)
	if err := p.dropWhile(ctx, func(path string) bool { return filetree.Compare(path, item.Path) < 0 }); err != nil {
		return err
	}
	if item.Kind == filetree.Directory ||
		item.Kind == filetree.Regular && p.spool == nil && p.watcher.partial() && p.mayHide(item.Stamp) {
		p.watcher.enter(item)
		if err := item.Refresh(); err != nil {
			return err
		}
	}
	if p.old.done() || p.old.entry.Path != item.Path {
		return p.record(ctx, item, nil)
	}
	if err := p.update(ctx, item); err != nil {
		return err
	}
	return p.old.next()
}

// update deals with an item whose path is that of the old record.
func (p *pass) update(ctx context.Context, item *filetree.Item) error {
	old := &p.old.entry
	if item.Kind != old.Kind {
		return p.record(ctx, item, nil)
	}
	if item.Kind == filetree.Regular && !p.proven(old, item.Stamp) {
		return p.record(ctx, item, p.old.decoder)
	}
	if item.Stamp == old.Stamp && p.sameEntry(item.Entry, old.Entry) {
		return nil
	}
	if err := p.delta.entry(catalog.Entry{Entry: item.Entry, Stamp: item.Stamp, Flags: old.Flags}); err != nil {
		return err
	}
	return p.old.extents(p.delta.extent)
}

func (p *pass) sameEntry(a, b filetree.Entry) bool {
	p.encoded = filetree.AppendEntry(p.encoded[:0], a)
	size := len(p.encoded)
	p.encoded = filetree.AppendEntry(p.encoded, b)
	return bytes.Equal(p.encoded[:size], p.encoded[size:])
}
