package capturelink

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/base/printable"
	"github.com/keelson-os/keelson/storage/packs"
)

// The kinds of frames. The package comment says what each holds.
const (
	kindVolume   = 'v'
	kindStored   = 's'
	kindRequest  = 'r'
	kindAck      = 'a'
	kindPack     = 'p'
	kindData     = 'd'
	kindProgress = 'g'
	kindUses     = 'u'
	kindResult   = 'o'
	kindEnd      = 'e'
)

const (
	headerSize = 5
	maxPayload = 64 << 10
	// infoSize is that of a [packs.Info] in a frame.
	infoSize = 8 + sha256.Size + 8
)

// ErrHungUp says that the other side has gone before the end.
var ErrHungUp = errors.New("the other side hung up")

// A packHeader announces a pack.
type packHeader struct {
	Volume string `json:"volume"`
	Size   int    `json:"size"`
}

// An ending is the node's last word.
type ending struct {
	Error string `json:"error,omitempty"`
}

// A message is what a frame holds in JSON.
type message interface {
	Volume | Request | packHeader | Progress | Result | ending
}

// A frameWriter writes each frame in one call. It is not safe for concurrent use.
type frameWriter struct {
	out    io.Writer
	buffer []byte
}

func (w *frameWriter) write(kind byte, payload []byte) error {
	if len(payload) > maxPayload {
		return fmt.Errorf("a message of %d bytes is too long", len(payload))
	}
	w.buffer = binary.BigEndian.AppendUint32(append(w.buffer[:0], kind), uint32(len(payload)))
	w.buffer = append(w.buffer, payload...)
	_, err := w.out.Write(w.buffer)
	return err
}

func writeJSON[T message](w *frameWriter, kind byte, m T) error {
	payload, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return w.write(kind, payload)
}

// A frameReader reads nothing beyond the frame that it returns.
type frameReader struct {
	in     io.Reader
	buffer []byte
}

// next returns a frame. The payload is valid until the next call.
func (r *frameReader) next() (kind byte, payload []byte, err error) {
	header, err := r.fill(headerSize)
	if err != nil {
		return 0, nil, err
	}
	kind, size := header[0], binary.BigEndian.Uint32(header[1:])
	if size > maxPayload {
		return 0, nil, fmt.Errorf("a message of %d bytes is too long", size)
	}
	payload, err = r.fill(int(size))
	return kind, payload, err
}

func (r *frameReader) fill(size int) ([]byte, error) {
	r.buffer = slices.Grow(r.buffer[:0], size)[:size]
	_, err := io.ReadFull(r.in, r.buffer)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, ErrHungUp
	}
	return r.buffer, err
}

func decode[T message](payload []byte) (T, error) {
	var m T
	if err := json.Unmarshal(payload, &m); err != nil {
		return m, fmt.Errorf("a message is malformed: %s", line(err.Error()))
	}
	return m, nil
}

func unexpected(kind byte) error { return fmt.Errorf("a message of the kind %q is out of place", kind) }

// line makes a text short, and safe to print. It may hold names that a pod has chosen.
func line(text string) string {
	text = printable.Line(strings.ReplaceAll(text, "\n", "; "))
	if len(text) <= maxError {
		return text
	}
	// An error's cause is at its end, often after a long path.
	const kept = (maxError - len("...")) / 2
	return strings.ToValidUTF8(text[:kept]+"..."+text[len(text)-kept:], "")
}

func appendInfo(to []byte, info packs.Info) []byte {
	to = binary.BigEndian.AppendUint64(to, info.Serial)
	to = append(to, info.Sum[:]...)
	return binary.BigEndian.AppendUint64(to, uint64(info.Size))
}

func parseInfo(from []byte) packs.Info {
	return packs.Info{
		Serial: binary.BigEndian.Uint64(from),
		Sum:    [sha256.Size]byte(from[8:]),
		Size:   int64(binary.BigEndian.Uint64(from[8+sha256.Size:])),
	}
}
