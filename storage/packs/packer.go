package packs

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
)

// maxCompressors bounds the memory on a machine with many cores. More could not be kept busy.
const maxCompressors = 6

// A packer puts pieces into packs, and sends those to the sink. It compresses and sends in the background, but says at
// once where a piece will be. Its methods are called one at a time, and none after a failure.
type packer struct {
	options Options
	// stored is called for each pack that the sink has acknowledged.
	stored func(record) error
	// ctx ends at the first failure, which is its cause.
	ctx  context.Context
	fail context.CancelCauseFunc

	// These channels hold what is free, and so bound both memory and concurrency.
	compressors chan *compressor
	buffers     chan *bytes.Buffer
	uploads     chan struct{}
	records     chan struct{}
	background  sync.WaitGroup

	// pack and block are being filled, or are nil.
	pack  *openPack
	block *compressor
}

// A compressor holds one block.
type compressor struct {
	encoder         *zstd.Encoder
	plain, squeezed []byte
}

type openPack struct {
	record
	plain int64
	// bound is the most that the blocks handed over so far can take. It falls as each is compressed.
	bound       atomic.Int64
	compressing sync.WaitGroup

	mu        sync.Mutex
	buffer    *bytes.Buffer
	encrypted io.WriteCloser
	blocks    []block
}

func newPacker(o Options, stored func(record) error) *packer {
	uploads := max(o.Uploads, 1)
	p := &packer{
		options:     o,
		stored:      stored,
		compressors: make(chan *compressor, min(runtime.GOMAXPROCS(0), maxCompressors)+1),
		buffers:     make(chan *bytes.Buffer, uploads+1),
		uploads:     make(chan struct{}, uploads),
		records:     make(chan struct{}, 2),
	}
	p.ctx, p.fail = context.WithCancelCause(context.Background())
	p.release()
	return p
}

// release lets go of the buffers. None may be in use.
func (p *packer) release() {
	for len(p.compressors) > 0 {
		<-p.compressors
	}
	for range cap(p.compressors) {
		p.compressors <- &compressor{}
	}
	for len(p.buffers) > 0 {
		<-p.buffers
	}
	for range cap(p.buffers) {
		p.buffers <- &bytes.Buffer{}
	}
}

// take waits for something that is free.
func take[T *compressor | *bytes.Buffer](ctx context.Context, p *packer, free chan T) (T, error) {
	select {
	case thing := <-free:
		return thing, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-p.ctx.Done():
		return nil, context.Cause(p.ctx)
	}
}

func (p *packer) add(ctx context.Context, piece []byte, sum [sha256.Size]byte) (Ref, error) {
	if p.block == nil {
		if err := p.beginBlock(ctx); err != nil {
			return Ref{}, err
		}
	}
	ref := Ref{Pack: p.pack.Serial, Offset: uint32(p.pack.plain), Size: uint32(len(piece)), Sum: sum}
	p.block.plain = append(p.block.plain, piece...)
	p.pack.pieces = appendPiece(p.pack.pieces, ref)
	p.pack.plain = ref.end()
	if len(p.block.plain) >= blockTarget || len(p.pack.pieces) == maxPieces*recordPiece {
		p.endBlock()
	}
	return ref, nil
}

// full reports whether another block might not fit.
func (o *openPack) full() bool {
	return o.bound.Load()+maxBlock > maxStored || o.plain+maxBlock > maxPlain || len(o.pieces) == maxPieces*recordPiece
}

func (p *packer) beginBlock(ctx context.Context) error {
	if p.pack != nil && p.pack.full() {
		p.endPack()
	}
	if p.pack == nil {
		if err := p.beginPack(ctx); err != nil {
			return err
		}
	}
	c, err := take(ctx, p, p.compressors)
	if err != nil {
		return err
	}
	if c.encoder == nil {
		// The quickest level, because the node's pods need the cores.
		c.encoder, err = zstd.NewWriter(nil,
			zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithAllLitEntropyCompression(true), // or else text without repeats, such as hex, would stay as it is
			zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(2*MaxPiece),
			zstd.WithLowerEncoderMem(true),
			zstd.WithEncoderCRC(false),
		)
		if err != nil {
			return err
		}
		c.plain, c.squeezed = make([]byte, 0, maxBlock), make([]byte, 0, c.encoder.MaxEncodedSize(maxBlock))
	}
	c.plain = c.plain[:0]
	p.block = c
	return nil
}

func (p *packer) endBlock() {
	c, pack := p.block, p.pack
	p.block = nil
	start := pack.plain - int64(len(c.plain))
	pack.bound.Add(int64(len(c.plain)))
	pack.compressing.Add(1)
	p.background.Go(func() {
		defer pack.compressing.Done()
		if err := pack.write(c, start); err != nil {
			p.fail(err)
		}
		p.compressors <- c
	})
}

func (o *openPack) write(c *compressor, start int64) error {
	stored := c.encoder.EncodeAll(c.plain, c.squeezed[:0])
	if len(stored) >= len(c.plain) {
		stored = c.plain
	}
	o.bound.Add(int64(len(stored) - len(c.plain)))
	o.mu.Lock()
	defer o.mu.Unlock()
	o.blocks = append(o.blocks, block{start: start, size: int64(len(c.plain)), stored: int64(len(stored))})
	_, err := o.encrypted.Write(stored)
	return err
}

func (p *packer) beginPack(ctx context.Context) error {
	buffer, err := take(ctx, p, p.buffers)
	if err != nil {
		return err
	}
	buffer.Reset()
	buffer.Grow(MaxSize)
	encrypted, err := age.Encrypt(buffer, p.options.Recipient)
	if err != nil {
		return err
	}
	p.pack = &openPack{buffer: buffer, encrypted: encrypted}
	var serial [8]byte
	rand.Read(serial[:])
	p.pack.Serial = max(binary.BigEndian.Uint64(serial[:]), 1) // the zero Ref is in no pack
	p.pack.written = time.Now()
	return nil
}

func (p *packer) endPack() {
	pack := p.pack
	p.pack = nil
	p.background.Go(func() {
		if err := p.send(pack); err != nil {
			p.fail(err)
		}
	})
}

func (p *packer) send(pack *openPack) error {
	pack.compressing.Wait()
	if _, err := pack.encrypted.Write(appendTable(nil, pack.Serial, pack.blocks)); err != nil {
		return err
	}
	if err := pack.encrypted.Close(); err != nil {
		return err
	}
	pack.Sum, pack.Size = sha256.Sum256(pack.buffer.Bytes()), int64(pack.buffer.Len())
	if err := p.upload(pack.buffer.Bytes()); err != nil {
		return err
	}
	// The next pack need not wait for the index's sync, unless the disk is slower than the sink.
	p.records <- struct{}{}
	defer func() { <-p.records }()
	p.buffers <- pack.buffer
	return p.stored(pack.record)
}

func (p *packer) upload(pack []byte) error {
	p.uploads <- struct{}{}
	defer func() { <-p.uploads }()
	if p.ctx.Err() != nil {
		return context.Cause(p.ctx)
	}
	if err := p.options.Sink.Put(p.ctx, pack); err != nil {
		p.fail(fmt.Errorf("store a pack: %w", err)) // before the next upload can begin
		return err
	}
	return nil
}

// flush returns once every piece is stored.
func (p *packer) flush(ctx context.Context) error {
	if p.block != nil {
		p.endBlock()
	}
	if p.pack != nil {
		p.endPack()
	}
	stop := context.AfterFunc(ctx, func() { p.fail(context.Cause(ctx)) })
	defer stop()
	p.background.Wait()
	p.release()
	return context.Cause(p.ctx)
}
