package lan

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"
)

const (
	maxFrame = 65535
	// queueLength is how many frames wait for a slow card before more are dropped.
	queueLength = 1024
)

type mac [6]byte

type port chan []byte

// ports is a learning switch.
type ports struct {
	mu      sync.Mutex
	all     []port
	learned map[mac]port
}

// Plug connects a card until ctx ends or the card fails, and then closes it.
// Each of its reads and writes must be one frame, as on a tap device.
func (l *LAN) Plug(ctx context.Context, card io.ReadWriteCloser) error {
	ctx, unplug := context.WithCancel(ctx)
	defer unplug()
	p := l.ports.add()
	defer l.ports.remove(p)
	context.AfterFunc(ctx, func() { card.Close() })
	go func() {
		for {
			select {
			case frame := <-p:
				_, _ = card.Write(frame) // a card that is down loses frames
			case <-ctx.Done():
				return
			}
		}
	}()
	for buf := make([]byte, maxFrame); ; {
		n, err := card.Read(buf)
		if err != nil {
			return err
		}
		l.ports.deliver(p, slices.Clone(buf[:n]))
	}
}

func (s *ports) add() port {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := make(port, queueLength)
	s.all = append(s.all, p)
	return p
}

func (s *ports) remove(p port) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = slices.DeleteFunc(s.all, func(other port) bool { return other == p })
	clear(s.learned)
}

// deliver floods a frame unless its destination is known, which a group address never is.
func (s *ports) deliver(from port, frame []byte) {
	if len(frame) < 14 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.learned == nil || len(s.learned) > 4096 {
		s.learned = map[mac]port{}
	}
	if source := mac(frame[6:]); source[0]&1 == 0 {
		s.learned[source] = from
	}
	only := s.learned[mac(frame)]
	for _, p := range s.all {
		if p != from && (only == nil || p == only) {
			select {
			case p <- frame:
			default:
			}
		}
	}
}

// Stream makes a card of QEMU's stream backend, which puts a length before each frame.
func Stream(conn io.ReadWriteCloser) io.ReadWriteCloser {
	return stream{conn, bufio.NewReaderSize(conn, maxFrame)}
}

type stream struct {
	io.WriteCloser
	in *bufio.Reader
}

func (s stream) Read(frame []byte) (int, error) {
	var size uint32
	if err := binary.Read(s.in, binary.BigEndian, &size); err != nil {
		return 0, err
	}
	if int(size) > len(frame) {
		return 0, fmt.Errorf("a frame has %d bytes, and the limit is %d", size, len(frame))
	}
	return io.ReadFull(s.in, frame[:size])
}

func (s stream) Write(frame []byte) (int, error) {
	_, err := s.WriteCloser.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
	return len(frame), err
}
