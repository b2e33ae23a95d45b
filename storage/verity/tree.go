// Package verity builds and opens the dm-verity tree over a root filesystem.
//
// A slot holds the filesystem and, straight after it, the tree: hash type 1,
// SHA-256, 4096-byte blocks, no salt and no superblock. All else that is needed
// to open it is the [Root], which is inside the kernel image, so one kernel
// image serves either slot.
package verity

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/base/layout"
)

// BlockSize is the size of data and hash blocks.
const BlockSize = 4096

// A Root identifies one filesystem.
type Root struct {
	Hash   [sha256.Size]byte
	Blocks int64 // of data
}

func (r Root) String() string { return fmt.Sprintf("%x:%d", r.Hash, r.Blocks) }

// ParseRoot is the inverse of [Root.String].
func ParseRoot(text string) (Root, error) {
	digits, count, _ := strings.Cut(text, ":")
	hash, hashErr := hex.DecodeString(digits)
	blocks, countErr := strconv.ParseInt(count, 10, 64)
	if hashErr != nil || countErr != nil || len(hash) != sha256.Size || blocks < 2 || blocks > 1<<32 {
		return Root{}, fmt.Errorf("%q is not a root hash and a count of blocks", text)
	}
	return Root{Hash: [sha256.Size]byte(hash), Blocks: blocks}, nil
}

// Tree returns the hash tree over data, which must be two or more whole blocks.
func Tree(data []byte) ([]byte, Root, error) {
	if len(data)%BlockSize != 0 || len(data) < 2*BlockSize {
		return nil, Root{}, errors.New("the filesystem is not two or more whole blocks")
	}
	var tree []byte
	level := data
	for len(level) > BlockSize {
		var above []byte
		for block := range slices.Chunk(level, BlockSize) {
			sum := sha256.Sum256(block)
			above = append(above, sum[:]...)
		}
		padding := (BlockSize - len(above)%BlockSize) % BlockSize
		level = slices.Concat(above, make([]byte, padding))
		tree = slices.Concat(level, tree)
	}
	return tree, Root{Hash: sha256.Sum256(level), Blocks: int64(len(data) / BlockSize)}, nil
}

// HeldBy reports whether the top of the tree in a slot is this root's. It reads only that one block.
func (r Root) HeldBy(slot io.ReaderAt) bool {
	top := make([]byte, BlockSize)
	_, err := slot.ReadAt(top, r.Blocks*BlockSize)
	return err == nil && sha256.Sum256(top) == r.Hash
}

// Size returns the size in bytes of the filesystem with its tree.
func (r Root) Size() int64 {
	total, level := r.Blocks, r.Blocks
	for level > 1 {
		level = (level*sha256.Size + BlockSize - 1) / BlockSize
		total += level
	}
	return total * BlockSize
}

// Named returns the root that a kernel's command line names.
func Named(commandLine string) (Root, error) {
	for parameter := range strings.FieldsSeq(commandLine) {
		if text, ok := strings.CutPrefix(parameter, layout.RootHashParameter+"="); ok {
			return ParseRoot(text)
		}
	}
	return Root{}, errors.New("the kernel's command line has no " + layout.RootHashParameter)
}

// Is reports whether a slot's content is exactly this filesystem with its tree. It checks every block.
func (r Root) Is(slot []byte) bool {
	if int64(len(slot)) != r.Size() {
		return false
	}
	tree, found, err := Tree(slot[:r.Blocks*BlockSize])
	return err == nil && found == r && bytes.Equal(tree, slot[r.Blocks*BlockSize:])
}
