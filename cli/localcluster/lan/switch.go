package lan

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	headerSize = 14
	maxFrame   = 65535
	// queueLength is how many frames wait for a slow NIC before more are dropped.
	queueLength = 1024
)

type mac [6]byte

type port chan []byte

// ports is a learning switch.
type ports struct {
	mu      sync.Mutex
	all     []port
	learned map[mac]port
	// apart holds the NICs on one side of a partition.
	apart map[mac]bool
	taps  []port
}

// Plug connects a NIC until ctx ends or the NIC fails, and then closes it.
// Each of its reads and writes must be one frame, as on a tap device.
func (l *LAN) Plug(ctx context.Context, device io.ReadWriteCloser) error {
	ctx, unplug := context.WithCancel(ctx)
	defer unplug()
	p := l.ports.add()
	defer l.ports.remove(p)
	context.AfterFunc(ctx, func() { device.Close() })
	var own atomic.Pointer[mac]
	go l.transmit(ctx, p, device, &own)
	buf := make([]byte, maxFrame)
	for {
		n, err := device.Read(buf)
		if err != nil {
			return err
		}
		if n >= headerSize {
			frame := slices.Clone(buf[:n])
			own.CompareAndSwap(nil, (*mac)(frame[6:]))
			l.ports.deliver(p, frame)
		}
	}
}

// transmit passes a port's frames to its NIC, whose address is known once it has sent a frame.
func (l *LAN) transmit(ctx context.Context, p port, device io.Writer, own *atomic.Pointer[mac]) {
	for {
		select {
		case frame := <-p:
			if !l.ports.separated(mac(frame[6:]), own.Load()) {
				_, _ = device.Write(frame) // a NIC that is down loses frames
			}
		case <-ctx.Done():
			return
		}
	}
}

// Partition cuts the links between the given hosts and all others, but for the gateway. With none it restores them.
func (l *LAN) Partition(side ...Host) {
	l.ports.mu.Lock()
	defer l.ports.mu.Unlock()
	l.ports.apart = map[mac]bool{}
	for _, h := range side {
		l.ports.apart[mac(h.MAC())] = true
	}
}

func (s *ports) separated(from mac, to *mac) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	gateway := mac(Gateway.MAC())
	return to != nil && from != gateway && *to != gateway && s.apart[from] != s.apart[*to]
}

// Send puts a frame on the network, as if from a NIC that is on no machine.
func (l *LAN) Send(frame []byte) {
	if len(frame) >= headerSize {
		l.ports.deliver(nil, frame)
	}
}

// Capture returns every frame from now on, until ctx ends. A reader that falls far behind misses some.
func (l *LAN) Capture(ctx context.Context) <-chan []byte {
	s, tap := &l.ports, make(port, 16*queueLength)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taps = append(s.taps, tap)
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.taps = slices.DeleteFunc(s.taps, func(other port) bool { return other == tap })
		close(tap)
	})
	return tap
}

func (p port) offer(frame []byte) {
	select {
	case p <- frame:
	default:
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
			p.offer(frame)
		}
	}
	for _, tap := range s.taps {
		tap.offer(frame)
	}
}

// Stream makes a NIC of QEMU's stream backend, which puts a length before each frame.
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
