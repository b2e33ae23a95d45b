package packs

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sort"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
)

const (
	// age's specification fixes these: after a header, each chunk is followed by its tag.
	ageChunk = 64 << 10
	ageTag   = 16

	// headSize is enough for age's header.
	headSize = 4 << 10
	// A pack of up to wholePack bytes is fetched in one request, and not in three.
	wholePack = 256 << 10
)

// A span is a part of an encrypted pack.
type span struct {
	offset int64
	data   []byte
}

func (s span) end() int64  { return s.offset + int64(len(s.data)) }
func (s span) memory() int { return len(s.data) }

// A view reads a pack from the spans that it has, and fetches what they lack.
type view struct {
	ctx    context.Context
	source Source
	info   Info
	spans  []span
	// err is the source's failure, which explains any that age then reports.
	err error
}

// fetch asks the source for a range of the pack, and keeps it.
func (v *view) fetch(offset, size int64) ([]byte, error) {
	data := make([]byte, size)
	switch err := v.source(v.ctx, v.info, offset, data); {
	case err == nil:
		v.spans = append(v.spans, span{offset, data})
		return data, nil
	case errors.Is(err, fs.ErrNotExist):
		v.err = ErrMissing
	case err == io.EOF || err == io.ErrUnexpectedEOF: //nolint:errorlint // a wrapped one may be a broken connection
		v.err = ErrDamaged
	default:
		v.err = err
	}
	return nil, v.err
}

func (v *view) ReadAt(p []byte, offset int64) (int, error) {
	n := 0
	for n < len(p) {
		at := offset + int64(n)
		if i := slices.IndexFunc(v.spans, func(s span) bool { return s.offset <= at && at < s.end() }); i >= 0 {
			n += copy(p[n:], v.spans[i].data[at-v.spans[i].offset:])
		} else if _, err := v.fetch(at, int64(len(p)-n)); err != nil {
			return n, err
		}
	}
	return n, nil
}

// explain returns the source's failure if there was one, or else err.
func (v *view) explain(err error) error {
	if v.err != nil {
		return v.err
	}
	return err
}

// A sealedPack is what is kept of a pack between reads, so that each further read is one request. It does not change.
type sealedPack struct {
	info Info
	// spans hold the pack's two ends.
	spans   []span
	fileKey age.Identity
	// payload is where the first chunk begins.
	payload int64
	blocks  []block
}

// unseal reads a pack's header and table.
func unseal(v *view, key age.Identity) (*sealedPack, error) {
	size := v.info.Size
	if size <= 0 || size > MaxSize {
		return nil, ErrDamaged
	}
	first := size
	if size > wholePack {
		first = headSize
	}
	head := make([]byte, first)
	if _, err := v.ReadAt(head, 0); err != nil {
		return nil, err
	}
	header, err := age.ExtractHeader(bytes.NewReader(head))
	if err != nil {
		return nil, ErrDamaged
	}
	fileKey, err := age.DecryptHeader(header, key)
	if err != nil {
		return nil, whyShut(err)
	}
	p := &sealedPack{info: v.info, fileKey: age.NewInjectedFileKeyIdentity(fileKey)}
	plain, plainSize, err := age.DecryptReaderAt(v, size, p.fileKey)
	if err != nil {
		return nil, v.explain(ErrDamaged)
	}
	p.blocks, err = readTable(plain, plainSize, v.info.Serial)
	if err != nil {
		return nil, v.explain(err)
	}
	p.payload = size - plainSize - (plainSize+ageChunk-1)/ageChunk*ageTag
	p.spans = v.spans
	return p, nil
}

// memory is about how many bytes p holds.
func (p *sealedPack) memory() int {
	size := 1<<10 + 32*len(p.blocks)
	for _, s := range p.spans {
		size += s.memory()
	}
	return size
}

// blockOf returns the block that holds a piece.
func (p *sealedPack) blockOf(ref Ref) (block, bool) {
	i := sort.Search(len(p.blocks), func(i int) bool { return p.blocks[i].start > int64(ref.Offset) }) - 1
	if i < 0 || ref.end() > p.blocks[i].start+p.blocks[i].size {
		return block{}, false
	}
	return p.blocks[i], true
}

// chunksOf returns the range of the encrypted pack that is needed to read a block.
func (p *sealedPack) chunksOf(b block) (start, end int64) {
	start = p.payload + b.at/ageChunk*(ageChunk+ageTag)
	end = p.payload + (b.at+b.stored+ageChunk-1)/ageChunk*(ageChunk+ageTag)
	return start, min(end, p.info.Size)
}

func (p *sealedPack) decrypt(v *view) (io.ReaderAt, error) {
	plain, _, err := age.DecryptReaderAt(v, p.info.Size, p.fileKey)
	if err != nil {
		return nil, v.explain(ErrDamaged)
	}
	return plain, nil
}

// An expander reads blocks, one at a time.
type expander struct {
	decoder       *zstd.Decoder
	stored, plain []byte
}

func newExpander() (*expander, error) {
	decoder, err := zstd.NewReader(nil,
		zstd.WithDecoderConcurrency(1),
		zstd.WithDecoderMaxMemory(4*maxBlock),
		zstd.WithDecodeAllCapLimit(true),
	)
	if err != nil {
		return nil, err
	}
	return &expander{decoder: decoder, stored: make([]byte, maxBlock), plain: make([]byte, 0, maxBlock+1<<10)}, nil
}

// expand returns a block's pieces, which are valid until the next call.
func (e *expander) expand(pack io.ReaderAt, b block) ([]byte, error) {
	stored := e.stored[:b.stored]
	if n, _ := pack.ReadAt(stored, b.at); n < len(stored) {
		return nil, ErrDamaged
	}
	if b.stored == b.size {
		return stored, nil
	}
	plain, err := e.decoder.DecodeAll(stored, e.plain)
	if err != nil || int64(len(plain)) != b.size {
		return nil, ErrDamaged
	}
	return plain, nil
}
