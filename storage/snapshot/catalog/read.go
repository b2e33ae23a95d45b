package catalog

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"sync"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/packs"
)

const (
	// The pieces of a batch are fetched together. Its weight is its bytes, and stepWeight for each entry and extent.
	batchWeight = 16 << 20
	stepWeight  = 1 << 10
	// progressWeight is how much is written between two reports of progress.
	progressWeight = 1 << 20
)

// A step is an entry, or an extent of the last one.
type step struct {
	// entry is nil for an extent, which has the other fields.
	entry  *filetree.Entry
	path   string
	offset int64
}

// A batch is a part of the catalog, with a piece for each of its extents. If err is set, it has nothing else.
type batch struct {
	steps  []step
	pieces [][]byte
	err    error
}

// Read writes the snapshot with that root to out, and closes out if all of it was read and checked. If progress is not
// nil, it is called now and then with the entries and the bytes of data that were written so far.
func Read(
	ctx context.Context, r *packs.Reader, root []byte, out *filetree.Writer, progress func(files, bytes int64),
) error {
	var fetching sync.WaitGroup
	defer fetching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p, err := newParser(ctx, r, root)
	if err != nil {
		return err
	}
	batches := make(chan batch)
	fetching.Go(func() { p.fetchAll(ctx, r, batches) })
	if progress == nil {
		progress = func(int64, int64) {}
	}
	w := treeWriter{out: out, progress: progress}
	for b := range batches {
		if err := w.write(ctx, b); err != nil {
			return err
		}
	}
	if ctx.Err() != nil { // batches may have been left out
		return context.Cause(ctx)
	}
	progress(w.files, w.bytes)
	return out.Close()
}

type treeWriter struct {
	out                    *filetree.Writer
	progress               func(files, bytes int64)
	files, bytes, reported int64
}

func (w *treeWriter) write(ctx context.Context, b batch) error {
	for _, s := range b.steps {
		var err error
		if s.entry != nil {
			w.files++
			err = w.out.Entry(*s.entry)
		} else {
			w.bytes += int64(len(b.pieces[0]))
			err = w.out.Data(s.offset, b.pieces[0])
			b.pieces = b.pieces[1:]
		}
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if weight := w.bytes + w.files*stepWeight; weight >= w.reported+progressWeight {
			w.reported = weight
			w.progress(w.files, w.bytes)
		}
	}
	return b.err
}

// A parser reads a stored catalog. The [filetree.Writer] checks the order of what it yields.
type parser struct {
	records recordReader
	// last is the last entry, and end is where its last extent ends.
	last  *filetree.Entry
	end   int64
	ended bool
}

func newParser(ctx context.Context, r *packs.Reader, root []byte) (*parser, error) {
	stream, err := r.OpenStream(ctx, root)
	if err != nil {
		return nil, err
	}
	p := &parser{records: recordReader{in: bufio.NewReader(stream)}, last: &filetree.Entry{}}
	tag, body, err := p.records.next()
	switch {
	case err != nil:
		return nil, listFailed(err)
	case tag != tagVersion || len(body) == 0:
		return nil, ErrDamaged
	case body[0] > storedVersion:
		return nil, listFailed(packs.ErrNewer)
	}
	return p, nil
}

func listFailed(err error) error {
	if err == ErrDamaged { //nolint:errorlint // it says the same already
		return err
	}
	return fmt.Errorf("read the list of the volume's files: %w", err)
}

func (p *parser) fetchAll(ctx context.Context, r *packs.Reader, batches chan<- batch) {
	defer close(batches)
	for failed := false; !p.ended && !failed; {
		b := p.fetch(ctx, r)
		failed = b.err != nil
		select {
		case batches <- b:
		case <-ctx.Done():
			return
		}
	}
}

func (p *parser) fetch(ctx context.Context, r *packs.Reader) batch {
	steps, refs, err := p.parse()
	if err != nil {
		return batch{err: listFailed(err)}
	}
	pieces, err := r.ReadAll(ctx, refs)
	if err != nil {
		return batch{err: fmt.Errorf("read %s: %w", filetree.Quote(pathOfExtent(steps, len(pieces))), err)}
	}
	return batch{steps: steps, pieces: pieces}
}

func pathOfExtent(steps []step, n int) string {
	for _, s := range steps {
		if s.entry == nil {
			if n == 0 {
				return s.path
			}
			n--
		}
	}
	return ""
}

// parse reads the records of one batch.
func (p *parser) parse() (steps []step, refs []packs.Ref, err error) {
	for weight := 0; weight < batchWeight; weight += stepWeight {
		tag, body, err := p.records.next()
		if err != nil {
			return nil, nil, err
		}
		switch tag {
		case tagEntry:
			if err := p.entry(body); err != nil {
				return nil, nil, err
			}
			steps = append(steps, step{entry: p.last})
			weight += len(body)
		case tagExtent:
			offset, ref, err := p.extent(body)
			if err != nil {
				return nil, nil, err
			}
			steps, refs = append(steps, step{path: p.last.Path, offset: offset}), append(refs, ref)
			weight += int(ref.Size)
		case tagEnd:
			return steps, refs, p.finish()
		default:
			return nil, nil, ErrDamaged
		}
	}
	return steps, refs, nil
}

func (p *parser) entry(body []byte) error {
	e, rest, err := filetree.ParseEntry(body)
	if err != nil {
		return err
	}
	if len(rest) > 0 {
		return ErrDamaged
	}
	p.last, p.end = &e, 0
	return nil
}

func (p *parser) extent(body []byte) (int64, packs.Ref, error) {
	hole, n := binary.Uvarint(body[min(packs.RefSize, len(body)):])
	if n <= 0 || packs.RefSize+n != len(body) {
		return 0, packs.Ref{}, ErrDamaged
	}
	ref := packs.ParseRef([packs.RefSize]byte(body))
	room := uint64(p.last.Size - p.end)
	if ref.Size == 0 || ref.Size > packs.MaxPiece || hole > room || uint64(ref.Size) > room-hole {
		return 0, packs.Ref{}, ErrDamaged
	}
	offset := p.end + int64(hole)
	p.end = offset + int64(ref.Size)
	return offset, ref, nil
}

// finish checks that nothing follows the end mark.
func (p *parser) finish() error {
	switch _, err := p.records.in.ReadByte(); err {
	case io.EOF:
		p.ended = true
		return nil
	case nil:
		return ErrDamaged
	default:
		return err
	}
}
