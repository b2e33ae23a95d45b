package configrollout

import (
	"bytes"
	"compress/flate"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"iter"

	"github.com/keelson-os/keelson/base/pki"
)

// piecesPrefix is outside /keelson/, all of which is read into memory when etcd's files are examined.
const piecesPrefix = "/keelson-pieces/"

// piecePurpose is bound to each piece's ciphertext, and so is the version of its format.
const piecePurpose = "keelson-piece 1"

// The sizes of a piece before it is compressed. Most have about 100 KiB.
const (
	minPiece = 32 << 10
	maxPiece = 512 << 10
)

// A piece is a part of a text, compressed and sealed in one value of etcd.
//
// Its key is a hash of its content that takes the cluster key to make, and its name is a hash of that key. So equal
// parts are stored once, and neither name nor value tells anything without the key. Only sealed revisions hold the
// keys, which is why a new cluster key needs no piece to be written again.
type piece struct {
	Key pki.ClusterKey `json:"key"`
	// Size is that of the value.
	Size int `json:"size"`
}

func (p piece) name() string {
	return piecesPrefix + hex.EncodeToString(p.Key.Digest("name", nil)[:16])
}

// cut splits a text at places that depend only on the 64 bytes before them. After an edit, the parts round it differ
// and the rest are the same as before.
func cut(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		const scatter = 0x9e3779b97f4a7c15 // 2^64 divided by the golden ratio
		var hash uint64
		from := 0
		for i := range len(text) {
			hash = hash<<1 + (uint64(text[i])+1)*scatter
			size := i + 1 - from
			if size >= minPiece && hash>>48 == 0 || size == maxPiece || i == len(text)-1 {
				if !yield(text[from : i+1]) {
					return
				}
				from = i + 1
			}
		}
	}
}

// A sealer makes pieces, and holds their values until they are stored.
type sealer struct {
	key        pki.ClusterKey
	compressor *flate.Writer
	// values has them by their names.
	values map[string][]byte
}

func (s *sealer) seal(text string) (pieces []piece, err error) {
	if s.compressor == nil {
		if s.compressor, err = flate.NewWriter(io.Discard, flate.DefaultCompression); err != nil {
			return nil, err
		}
	}
	var compressed bytes.Buffer
	for part := range cut(text) {
		content := []byte(part)
		compressed.Reset()
		s.compressor.Reset(&compressed)
		if _, err := s.compressor.Write(content); err != nil {
			return nil, err
		}
		if err := s.compressor.Close(); err != nil {
			return nil, err
		}
		p := piece{Key: s.key.Digest("piece", content)}
		box, err := p.Key.Seal(piecePurpose, compressed.Bytes())
		if err != nil {
			return nil, err
		}
		p.Size, s.values[p.name()] = len(box.Content), box.Content
		pieces = append(pieces, p)
	}
	return pieces, nil
}

// copyPieces writes the text that pieces hold. It has one of them in memory at a time.
func (s *Store) copyPieces(ctx context.Context, out io.Writer, pieces []piece) error {
	for _, p := range pieces {
		reply, err := s.etcd.Get(ctx, p.name())
		if err != nil {
			return fmt.Errorf("read an add-on from etcd: %w", err)
		}
		if len(reply.Kvs) == 0 {
			return fmt.Errorf("etcd lacks %s, which is a part of an add-on", p.name())
		}
		box := pki.Box{SealedBy: p.Key.ID(), Content: reply.Kvs[0].Value}
		compressed, err := pki.Keyring{p.Key}.Unseal(piecePurpose, box)
		if err != nil {
			return fmt.Errorf("%s in etcd, which is a part of an add-on, is damaged: %w", p.name(), err)
		}
		if _, err := io.Copy(out, flate.NewReader(bytes.NewReader(compressed))); err != nil {
			return err
		}
	}
	return nil
}
