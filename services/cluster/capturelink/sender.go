package capturelink

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"
)

// A Sender is the node's side of a capture, once the request has been read. It is safe for concurrent use.
type Sender struct {
	// window holds an element for each pack that is not acknowledged.
	window chan struct{}
	// gone ends when the controller has.
	gone context.Context

	writing sync.Mutex
	frames  frameWriter
	sent    uint64

	mu sync.Mutex
	// awaited has a channel for each pack that is not acknowledged, by its number.
	awaited map[uint64]chan struct{}
}

// NewSender returns the sender for a request. It reads from the connection until that is closed.
func NewSender(conn io.ReadWriter, r Request) *Sender {
	gone, hangUp := context.WithCancelCause(context.Background())
	s := &Sender{
		window:  make(chan struct{}, r.window()),
		gone:    gone,
		frames:  frameWriter{out: conn},
		awaited: map[uint64]chan struct{}{},
	}
	go func() { hangUp(s.readAcks(conn)) }()
	return s
}

func (s *Sender) readAcks(in io.Reader) error {
	frames := frameReader{in: in}
	for {
		kind, payload, err := frames.next()
		if err != nil {
			return err
		}
		if kind != kindAck || len(payload) != 8 || !s.acknowledge(binary.BigEndian.Uint64(payload)) {
			return unexpected(kind)
		}
	}
}

func (s *Sender) acknowledge(number uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored, awaited := s.awaited[number]
	if awaited {
		delete(s.awaited, number)
		<-s.window
		close(stored)
	}
	return awaited
}

// Pack sends a pack, and returns once the controller has stored it for good.
func (s *Sender) Pack(ctx context.Context, volume string, pack []byte) error {
	select {
	case s.window <- struct{}{}:
	case <-s.gone.Done():
		return context.Cause(s.gone)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	stored := make(chan struct{})
	if err := s.writePack(volume, pack, stored); err != nil {
		return err
	}
	select {
	case <-stored:
		return nil
	case <-s.gone.Done():
		return context.Cause(s.gone)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Sender) writePack(volume string, pack []byte, stored chan struct{}) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	s.awaited[s.sent] = stored
	s.mu.Unlock()
	s.sent++
	if err := writeJSON(&s.frames, kindPack, packHeader{Volume: volume, Size: len(pack)}); err != nil {
		return err
	}
	for part := range slices.Chunk(pack, maxPayload-headerSize) { // A frame then fills four of TLS's records.
		if err := s.frames.write(kindData, part); err != nil {
			return err
		}
	}
	return nil
}

// Progress says how far the work has come.
func (s *Sender) Progress(p Progress) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return writeJSON(&s.frames, kindProgress, p)
}

// Result says what has come of a volume.
func (s *Sender) Result(r Result) error {
	if len(r.Packs) > MaxPacks {
		r = Result{Volume: r.Volume, Error: fmt.Sprintf("it needs more than %d packs", MaxPacks)}
	}
	r.Error = line(r.Error)
	s.writing.Lock()
	defer s.writing.Unlock()
	var payload []byte
	for infos := range slices.Chunk(r.Packs, maxPayload/infoSize) {
		payload = payload[:0]
		for _, info := range infos {
			payload = appendInfo(payload, info)
		}
		if err := s.frames.write(kindUses, payload); err != nil {
			return err
		}
	}
	return writeJSON(&s.frames, kindResult, r)
}

// SendWaiting tells the controller that another capture has to end first.
func SendWaiting(out io.Writer) error {
	return writeJSON(&frameWriter{out: out}, kindProgress, Progress{Waiting: true})
}

// SendEnd ends a capture. why is nil if every volume has had its result.
func SendEnd(out io.Writer, why error) error {
	var e ending
	if why != nil {
		e.Error = line(why.Error())
	}
	return writeJSON(&frameWriter{out: out}, kindEnd, e)
}

// Relay passes on what a [Sender] writes, until that side hangs up. It passes on only whole frames, so that [SendEnd]
// can follow even if the sender has died in the middle of one. It holds one frame at a time.
func Relay(out io.Writer, in io.Reader) error {
	r, w := frameReader{in: in}, frameWriter{out: out}
	for {
		kind, payload, err := r.next()
		if err != nil {
			return nil //nolint:nilerr // How the sender has ended says more than how its socket did.
		}
		if err := w.write(kind, payload); err != nil {
			return err
		}
	}
}
