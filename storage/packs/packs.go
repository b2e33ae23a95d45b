// Package packs stores the data of one volume, so that only the recovery key opens it and nothing is stored twice.
//
// Data is cut into pieces where its content says. New pieces are strung together into blocks, so that small files are
// compressed together, and blocks go into packs. A pack is an age file that holds:
//
//	blocks     in any order; each is a frame of zstd, or is stored as it is if that is no larger
//	a table    for each block, in that order: where it begins among the pack's pieces, its size, and its stored size
//	a footer   the pack's serial, the number of blocks, and "keelson-pack" with the version
//
// A snapshot is one stream, which names the pieces of files by their [Ref]. The stream is cut into pieces too, and so
// is the list of those, until one is left. Its Ref, encrypted, is the root. A Ref holds its piece's SHA-256, so whoever
// trusts the root can check any piece without reading the whole of its pack.
//
// A [Writer] never reads a pack, and has no key that opens one. It knows what is stored from its index, which is only a
// cache: whatever is lost from it is stored again.
package packs

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	// MaxSize is the most bytes that a pack has, once it is encrypted.
	MaxSize = 8 << 20
	// MaxPiece is the most bytes that a piece has.
	MaxPiece = 256 << 10
	// MaxRoot is the most bytes that a snapshot's root has.
	MaxRoot = 4 << 10
	// RefSize is how many bytes [Ref.Append] adds.
	RefSize = 8 + 4 + 4 + sha256.Size
)

// These errors say why a pack cannot be read.
var (
	ErrMissing  = errors.New("it is missing")
	ErrDamaged  = errors.New("it is truncated or has been altered")
	ErrWrongKey = errors.New("it is encrypted to another recovery key")
	ErrNewer    = errors.New("it was written by a newer release of Keelson")
)

// A Ref says where a piece is, and what it must hold.
type Ref struct {
	// Pack is the serial of a pack, which is random, and is known before the pack is finished.
	Pack uint64
	// Offset counts the bytes of the pack's earlier pieces, before they are compressed.
	Offset uint32
	Size   uint32
	// Sum is the piece's SHA-256.
	Sum [sha256.Size]byte
}

// Append adds the Ref's stored form to b.
func (r Ref) Append(b []byte) []byte {
	b = append(b, r.Sum[:]...)
	b = binary.BigEndian.AppendUint64(b, r.Pack)
	b = binary.BigEndian.AppendUint32(b, r.Offset)
	return binary.BigEndian.AppendUint32(b, r.Size)
}

// ParseRef undoes [Ref.Append].
func ParseRef(b [RefSize]byte) Ref {
	return Ref{
		Sum:    [sha256.Size]byte(b[:]),
		Pack:   binary.BigEndian.Uint64(b[sha256.Size:]),
		Offset: binary.BigEndian.Uint32(b[sha256.Size+8:]),
		Size:   binary.BigEndian.Uint32(b[sha256.Size+12:]),
	}
}

func (r Ref) end() int64 { return int64(r.Offset) + int64(r.Size) }

// Info describes a finished pack.
type Info struct {
	Serial uint64
	// Sum is the SHA-256 of the encrypted pack, by which it is named.
	Sum  [sha256.Size]byte
	Size int64
}

// failed says which pack an error is about.
func (i Info) failed(err error) error { return fmt.Errorf("pack %x: %w", i.Sum, err) }

// A Snapshot is all that a [Reader] needs, beside the packs themselves and the key.
type Snapshot struct {
	Root []byte
	// Packs are those that the snapshot uses, new and old, in the order of their serials.
	Packs []Info
}

// A Sink takes finished packs.
type Sink interface {
	// Put returns once the pack is stored for good. It must not keep the slice, and must return when ctx ends.
	Put(ctx context.Context, pack []byte) error
}

// A Source fills into with a pack's bytes, from offset on. It is called from several goroutines at once. Its error
// wraps [io/fs.ErrNotExist] if there is no such pack, and is a bare [io.EOF] or
// [io.ErrUnexpectedEOF] if the pack is too short.
type Source func(ctx context.Context, pack Info, offset int64, into []byte) error
