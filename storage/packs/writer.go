package packs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"filippo.io/age"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// Options say where a [Writer]'s packs go.
type Options struct {
	// Destination names the place that Sink stores in. What the index knows of another is forgotten. If it is empty,
	// everything is stored anew, and the index is neither read nor changed.
	Destination string
	// Recipient is the recovery key. What the index knows of another is forgotten.
	Recipient *age.X25519Recipient
	Sink      Sink
	// Usable says whether a pack of an earlier backup may be used again. If it is nil, all may. It is called only while
	// the Writer is opened.
	Usable func(pack Info, written time.Time) bool
	// Uploads is how many calls of Sink may run at once, by default one. Each takes MaxSize bytes of memory.
	Uploads int
}

var errClosed = errors.New("the snapshot is finished or was given up")

// A Writer stores the pieces of one snapshot. It is safe for concurrent use. Once its sink or its disk has failed, or a
// context has ended while it waited for them, every call returns that error. Packs that were acknowledged until then
// are not sent again by the next Writer.
type Writer struct {
	index    index
	ledger   ledger
	cutters  sync.Pool
	uploaded atomic.Int64

	mu     sync.Mutex
	lookup lookup
	packer *packer
}

// OpenWriter reads the index in dir, which it makes if need be. Nothing else may use dir, since what is not a part of
// the index is removed. Only one Writer with a Destination may have it open at a time.
func OpenWriter(dir string, o Options) (*Writer, error) {
	if o.Recipient == nil || o.Sink == nil {
		return nil, errors.New("packs need a recipient and a sink")
	}
	if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
		return nil, indexFailed(err)
	}
	w := &Writer{
		index:  newIndex(dir, o),
		ledger: ledger{packs: map[uint64]*usage{}},
		lookup: lookup{dir: dir, loading: true},
	}
	w.packer = newPacker(o, w.stored)
	if err := w.index.load(o.Usable, w.remember); err != nil {
		return nil, errors.Join(indexFailed(err), w.Close())
	}
	if err := w.lookup.loaded(); err != nil {
		return nil, errors.Join(indexFailed(err), w.Close())
	}
	return w, nil
}

func indexFailed(err error) error { return fmt.Errorf("keep the index of what is backed up: %w", err) }

// remember takes up a pack of an earlier backup.
func (w *Writer) remember(r record) error {
	for ref := range r.refs {
		w.ledger.add(ref)
		if err := w.lookup.add(ref); err != nil {
			return err
		}
	}
	w.ledger.stored(r.Info)
	return nil
}

func (w *Writer) stored(r record) error {
	w.uploaded.Add(r.Size)
	w.ledger.stored(r.Info)
	if err := w.index.save(r); err != nil {
		return indexFailed(err)
	}
	return nil
}

// Store cuts all of in into pieces, and stores those that are new. It calls each for every piece, in order, with bytes
// that are valid only during the call. An error of in or of each is returned as it is, and the Writer stays usable.
func (w *Writer) Store(ctx context.Context, in io.Reader, each func(piece []byte, ref Ref) error) error {
	c, pooled := w.cutters.Get().(*cutter)
	if !pooled {
		c = newCutter()
	}
	defer w.cutters.Put(c)
	put := func(piece []byte) error {
		ref, err := w.Put(ctx, piece)
		if err != nil {
			return err
		}
		return each(piece, ref)
	}
	err := c.cut(in, put)
	last := c.rest()
	if err != nil || len(last) == 0 {
		return err
	}
	return put(last)
}

// Put stores one piece of 1 to [MaxPiece] bytes, unless it is stored already. It does not keep the slice.
func (w *Writer) Put(ctx context.Context, piece []byte) (Ref, error) {
	if len(piece) == 0 || len(piece) > MaxPiece {
		return Ref{}, fmt.Errorf("a piece must have 1 to %d bytes, not %d", MaxPiece, len(piece))
	}
	sum := sha256.Sum256(piece)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.mayGoOn(ctx); err != nil {
		return Ref{}, err
	}
	ref, err := w.put(ctx, piece, sum)
	return ref, w.failIf(err)
}

func (w *Writer) put(ctx context.Context, piece []byte, sum [sha256.Size]byte) (Ref, error) {
	ref, found, err := w.lookup.find(sum)
	if err != nil {
		return Ref{}, indexFailed(err)
	}
	if found {
		return ref, nil
	}
	ref, err = w.packer.add(ctx, piece, sum)
	if err != nil {
		return Ref{}, err
	}
	w.ledger.add(ref)
	if err := w.lookup.add(ref); err != nil {
		return Ref{}, indexFailed(err)
	}
	return ref, nil
}

func (w *Writer) mayGoOn(ctx context.Context) error {
	if w.packer.ctx.Err() != nil {
		return context.Cause(w.packer.ctx)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return nil
}

func (w *Writer) failIf(err error) error {
	if err != nil {
		w.packer.fail(err)
	}
	return err
}

// Has reports whether a Ref, from this Writer or an earlier one, may be used in the snapshot. It never waits for the
// disk or the sink, and its answer for an earlier Ref does not change.
func (w *Writer) Has(ref Ref) bool { return w.ledger.has(ref) }

// Uploaded counts the bytes of the packs that the sink has acknowledged.
func (w *Writer) Uploaded() int64 { return w.uploaded.Load() }

// Flush returns once every piece so far is stored for good. It frees the Writer's buffers until it is given more.
func (w *Writer) Flush(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.flush(ctx)
}

func (w *Writer) flush(ctx context.Context) error {
	if err := w.mayGoOn(ctx); err != nil {
		return err
	}
	if err := w.packer.flush(ctx); err != nil {
		return err
	}
	if err := w.lookup.rest(); err != nil {
		return w.failIf(indexFailed(err))
	}
	return nil
}

// finish stores what is left, and returns the packs that were marked as used. The index forgets the others, and some
// that are mostly dead.
func (w *Writer) finish(ctx context.Context) ([]Info, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.flush(ctx); err != nil {
		return nil, err
	}
	w.packer.fail(errClosed)
	w.lookup.discard(0)
	used, forget := w.ledger.settle()
	for _, serial := range forget {
		if err := w.index.forget(serial); err != nil {
			return nil, indexFailed(err)
		}
	}
	return used, nil
}

// Close gives up what is not yet stored, and waits for the sink's calls to return. It may be called more than once.
func (w *Writer) Close() error {
	w.packer.fail(errClosed)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.packer.background.Wait()
	w.packer.pack, w.packer.block = nil, nil
	w.packer.release()
	w.lookup.discard(0)
	w.lookup.recent = nil
	return nil
}
