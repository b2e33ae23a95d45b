package packs

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
)

const (
	recordHead  = 8 + sha256.Size + 8 + 8
	recordPiece = sha256.Size + 4
	maxRecord   = recordHead + maxPieces*recordPiece + sha256.Size
)

// An index is a directory with one file for each pack that the sink has acknowledged. The file holds the pack's Info,
// when it was begun, the sum and size of each piece, and a checksum. A file that a power cut tore, or that is of
// another version, destination or recipient, fails the checksum, and costs only its own pack.
type index struct {
	dir string
	// scope begins what the checksum covers.
	scope string
	// throwaway says that the directory is not to be read or changed.
	throwaway bool
}

func newIndex(dir string, o Options) index {
	return index{
		dir:       dir,
		scope:     fmt.Sprintf("keelson-pack-index 1 %q %s\n", o.Destination, o.Recipient),
		throwaway: o.Destination == "",
	}
}

// A record is the content of one of the index's files.
type record struct {
	Info
	written time.Time
	pieces  []byte
}

func appendPiece(pieces []byte, ref Ref) []byte {
	return binary.BigEndian.AppendUint32(append(pieces, ref.Sum[:]...), ref.Size)
}

// refs yields the pack's pieces in order.
func (r record) refs(yield func(Ref) bool) {
	ref := Ref{Pack: r.Serial}
	for piece := range slices.Chunk(r.pieces, recordPiece) {
		ref.Offset += ref.Size
		ref.Sum, ref.Size = [sha256.Size]byte(piece), binary.BigEndian.Uint32(piece[sha256.Size:])
		if !yield(ref) {
			return
		}
	}
}

func (x index) path(serial uint64) string { return filepath.Join(x.dir, fmt.Sprintf("%016x", serial)) }

func (x index) checksum(data []byte) []byte {
	hash := sha256.New()
	hash.Write([]byte(x.scope))
	hash.Write(data)
	return hash.Sum(nil)
}

func (x index) save(r record) error {
	if x.throwaway {
		return nil
	}
	data := make([]byte, 0, recordHead+len(r.pieces)+sha256.Size)
	data = binary.BigEndian.AppendUint64(data, r.Serial)
	data = append(data, r.Sum[:]...)
	data = binary.BigEndian.AppendUint64(data, uint64(r.Size))
	data = binary.BigEndian.AppendUint64(data, uint64(r.written.UnixNano()))
	data = append(data, r.pieces...)
	file, err := os.OpenFile(x.path(r.Serial), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	// On ext4 the sync of a new file also makes its name durable.
	return atomicfile.WriteAndClose(file, append(data, x.checksum(data)...))
}

// read reports false for a file that cannot be read or is no record. The record is valid until buffer is used again.
func (x index) read(path string, buffer *bytes.Buffer) (record, bool) {
	file, err := os.Open(path)
	if err != nil {
		return record{}, false
	}
	defer file.Close()
	buffer.Reset()
	if _, err := buffer.ReadFrom(io.LimitReader(file, maxRecord+1)); err != nil {
		return record{}, false
	}
	size := buffer.Len() - sha256.Size
	if size < recordHead || (size-recordHead)%recordPiece != 0 {
		return record{}, false
	}
	data := buffer.Next(size)
	r := record{
		Info: Info{
			Serial: binary.BigEndian.Uint64(data),
			Sum:    [sha256.Size]byte(data[8:]),
			Size:   int64(binary.BigEndian.Uint64(data[recordHead-16:])),
		},
		written: time.Unix(0, int64(binary.BigEndian.Uint64(data[recordHead-8:]))),
		pieces:  data[recordHead:],
	}
	return r, bytes.Equal(buffer.Bytes(), x.checksum(data)) && path == x.path(r.Serial)
}

// load passes on the records that are whole and usable, and removes all else.
func (x index) load(usable func(Info, time.Time) bool, each func(record) error) error {
	if x.throwaway {
		return nil
	}
	dir, err := os.Open(x.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	var buffer bytes.Buffer
	for {
		names, err := dir.Readdirnames(256)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, name := range names {
			path := filepath.Join(x.dir, name)
			if r, whole := x.read(path, &buffer); whole && (usable == nil || usable(r.Info, r.written)) {
				err = each(r)
			} else {
				err = removeFile(path)
			}
			if err != nil {
				return err
			}
		}
	}
}

// forget need not be durable, since a pack that comes back is used only if it is still usable.
func (x index) forget(serial uint64) error {
	if x.throwaway {
		return nil
	}
	return removeFile(x.path(serial))
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
