package packs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"
)

const (
	rootMagic   = "keelson-root"
	rootVersion = 1
	rootSize    = len(rootMagic) + 2 + RefSize
	// Each level of lists is at least 500 times smaller than the one below it.
	maxDepth = 6
	// refsAhead is how many of a stream's pieces are read together.
	refsAhead = 64
)

// A Stream is the content of a snapshot, as it is written. It is not safe for concurrent use.
type Stream struct {
	ctx    context.Context
	writer *Writer
	cutter *cutter
	source bytes.Reader
	// last is the newest piece. Those before it are listed in above, which is nil while there are none.
	last  Ref
	above *Stream
	err   error
}

// NewStream begins the snapshot. A Writer has only one.
func (w *Writer) NewStream(ctx context.Context) *Stream {
	return &Stream{ctx: ctx, writer: w, cutter: newCutter()}
}

// Use says that the stream refers to a piece, so that the snapshot needs its pack. It fails unless the Writer has it.
func (s *Stream) Use(ref Ref) error {
	if !s.writer.ledger.use(ref) {
		return errors.New("a piece of it is not stored")
	}
	return nil
}

func (s *Stream) Write(p []byte) (int, error) {
	if s.err == nil {
		s.source.Reset(p)
		s.err = s.cutter.cut(&s.source, s.put)
	}
	if s.err != nil {
		return 0, s.err
	}
	return len(p), nil
}

func (s *Stream) put(piece []byte) error {
	if s.last.Size > 0 {
		if err := s.listLast(); err != nil {
			return err
		}
	}
	ref, err := s.writer.Put(s.ctx, piece)
	if err != nil {
		return err
	}
	s.last = ref
	return s.Use(ref)
}

func (s *Stream) listLast() error {
	if s.above == nil {
		s.above = s.writer.NewStream(s.ctx)
	}
	_, err := s.above.Write(s.last.Append(nil))
	return err
}

// top stores the rest of each level. It returns the one piece at the top, and how many levels of lists there are.
func (s *Stream) top() (Ref, int, error) {
	if s.err != nil {
		return Ref{}, 0, s.err
	}
	s.err = errClosed
	if rest := s.cutter.rest(); len(rest) > 0 {
		if err := s.put(rest); err != nil {
			return Ref{}, 0, err
		}
	}
	if s.above == nil {
		return s.last, 0, nil
	}
	if err := s.listLast(); err != nil {
		return Ref{}, 0, err
	}
	top, depth, err := s.above.top()
	return top, depth + 1, err
}

// Finish returns once the whole snapshot is stored for good. The Writer then takes no more.
func (s *Stream) Finish() (Snapshot, error) {
	top, depth, err := s.top()
	if err != nil {
		return Snapshot{}, err
	}
	var root bytes.Buffer
	sealed, err := age.Encrypt(&root, s.writer.packer.options.Recipient)
	if err != nil {
		return Snapshot{}, err
	}
	if _, err := sealed.Write(top.Append(append([]byte(rootMagic), rootVersion, byte(depth)))); err != nil {
		return Snapshot{}, err
	}
	if err := sealed.Close(); err != nil {
		return Snapshot{}, err
	}
	used, err := s.writer.finish(s.ctx)
	if err != nil {
		return Snapshot{}, err
	}
	return Snapshot{Root: root.Bytes(), Packs: used}, nil
}

// OpenStream returns the content of the snapshot with that root. Each piece is checked before any of it is returned.
func (r *Reader) OpenStream(ctx context.Context, root []byte) (io.Reader, error) {
	top, depth, err := openRoot(root, r.key)
	if err != nil {
		return nil, fmt.Errorf("the snapshot's root: %w", err)
	}
	if top == (Ref{}) {
		return bytes.NewReader(nil), nil
	}
	var stream io.Reader = bytes.NewReader(top.Append(nil))
	for range depth + 1 {
		stream = &streamReader{ctx: ctx, reader: r, list: stream}
	}
	return stream, nil
}

func openRoot(root []byte, key age.Identity) (Ref, int, error) {
	if len(root) > MaxRoot {
		return Ref{}, 0, ErrDamaged
	}
	opened, err := age.Decrypt(bytes.NewReader(root), key)
	if err != nil {
		return Ref{}, 0, whyShut(err)
	}
	plain, err := io.ReadAll(opened)
	rest, isRoot := bytes.CutPrefix(plain, []byte(rootMagic))
	switch {
	case err != nil || !isRoot || len(rest) == 0:
		return Ref{}, 0, ErrDamaged
	case rest[0] > rootVersion:
		return Ref{}, 0, ErrNewer
	case len(plain) != rootSize || rest[1] > maxDepth:
		return Ref{}, 0, ErrDamaged
	}
	return ParseRef(row(rest[2:])), int(rest[1]), nil
}

// whyShut says why an age file's header does not open.
func whyShut(err error) error {
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](err); wrongKey {
		return ErrWrongKey
	}
	return ErrDamaged
}

// A streamReader reads the pieces that a list names.
type streamReader struct {
	ctx    context.Context
	reader *Reader
	list   io.Reader
	pieces [][]byte
	// err comes after pieces.
	err error
}

func (s *streamReader) Read(p []byte) (int, error) {
	if len(s.pieces) == 0 && s.err == nil {
		s.pieces, s.err = s.readAhead()
	}
	if len(s.pieces) == 0 {
		return 0, s.err
	}
	n := copy(p, s.pieces[0])
	if s.pieces[0] = s.pieces[0][n:]; len(s.pieces[0]) == 0 {
		s.pieces = s.pieces[1:]
	}
	return n, nil
}

func (s *streamReader) readAhead() ([][]byte, error) {
	list, err := io.ReadAll(io.LimitReader(s.list, refsAhead*RefSize))
	switch {
	case err != nil:
		return nil, err
	case len(list) == 0:
		return nil, io.EOF
	case len(list)%RefSize != 0:
		return nil, fmt.Errorf("the snapshot's list of pieces: %w", ErrDamaged)
	}
	var refs []Ref
	for ; len(list) > 0; list = list[RefSize:] {
		refs = append(refs, ParseRef(row(list)))
	}
	return s.reader.ReadAll(s.ctx, refs)
}
