package peerapi

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/services/cluster/membership"
)

const (
	// These limit the length of one message.
	maxRequest = 32 << 10
	maxReply   = 16 << 20
	// callTimeout is multiplied by the slowdown.
	callTimeout = 20 * time.Second
)

// A conn is a connection to another node.
type conn struct {
	*tls.Conn
	in *bufio.Reader
	// limit is the length of the longest message that it receives.
	limit   int
	timeout time.Duration
}

func newConn(secure *tls.Conn, limit, slowdown int) conn {
	return conn{
		Conn:    secure,
		in:      bufio.NewReaderSize(secure, 512), // A controller has one of these for every node.
		limit:   limit,
		timeout: time.Duration(slowdown) * callTimeout,
	}
}

// dial connects to whoever is at an address, and the caller must decide whether to trust it. from may be zero.
// The connection ends with ctx.
func dial(ctx context.Context, from netip.Addr, to string, own tls.Certificate, slowdown int) (conn, error) {
	watch := deadPeerWatch{slowdown}
	dialer := &tls.Dialer{
		NetDialer: &net.Dialer{
			KeepAliveConfig: watch.keepAlive(),
			Control:         watch.control,
			Timeout:         time.Duration(slowdown) * callTimeout,
		},
		Config: &tls.Config{
			MinVersion:         tls.VersionTLS13,
			Certificates:       []tls.Certificate{own},
			NextProtos:         []string{protocol},
			InsecureSkipVerify: true,
		},
	}
	if from.IsValid() {
		dialer.NetDialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 0))
	}
	secure, err := dialer.DialContext(ctx, "tcp", to)
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return conn{}, failure.Err // Without the source port, the same failure reads the same each time.
	}
	if err != nil {
		return conn{}, err
	}
	c := newConn(secure.(*tls.Conn), maxReply, slowdown)
	context.AfterFunc(ctx, c.abort)
	return c, nil
}

// peer returns the other side's certificate. The handshake must be complete.
func (c conn) peer() *x509.Certificate { return c.ConnectionState().PeerCertificates[0] }

func (c conn) peerKey() []byte { return c.peer().RawSubjectPublicKeyInfo }

func (c conn) peerAddress() netip.Addr {
	return c.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
}

// abort closes the connection at once. Close would wait to say goodbye to a peer that may be dead.
func (c conn) abort() { c.NetConn().Close() }

// call sends a request, and returns the reply or the failure that it reports.
func (c conn) call(r request) (reply, error) {
	answer, err := c.exchange(r)
	if err != nil {
		return reply{}, err
	}
	if err := answer.failure(); err != nil {
		return reply{}, err
	}
	return answer, c.SetReadDeadline(time.Time{})
}

// exchange sends a request, and returns the reply, whatever that reports.
func (c conn) exchange(r request) (reply, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.timeout)); err != nil {
		return reply{}, err
	}
	if err := send(c, r); err != nil {
		return reply{}, err
	}
	return receive[reply](c)
}

func send[T request | reply | membership.Update](c conn, message T) error {
	if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return err
	}
	return json.NewEncoder(c).Encode(message)
}

func receive[T request | reply | membership.Update](c conn) (T, error) {
	var message T
	line, err := readLine(c.in, c.limit)
	if err != nil {
		return message, err
	}
	err = json.Unmarshal(line, &message)
	return message, err
}

func readLine(in *bufio.Reader, limit int) ([]byte, error) {
	var line []byte
	for {
		part, err := in.ReadSlice('\n')
		line = append(line, part...)
		switch {
		case len(line) > limit:
			return nil, fmt.Errorf("a message is longer than %d bytes", limit)
		case errors.Is(err, io.EOF):
			return nil, errors.New("the other side hung up")
		case !errors.Is(err, bufio.ErrBufferFull):
			return line, err
		}
	}
}

// A deadPeerWatch makes the kernel give a connection up after three seconds of silence, times the slowdown.
type deadPeerWatch struct{ slowdown int }

// keepAlive covers an idle connection.
func (w deadPeerWatch) keepAlive() net.KeepAliveConfig {
	interval := time.Duration(w.slowdown) * time.Second
	return net.KeepAliveConfig{Enable: true, Idle: interval, Interval: interval, Count: 2}
}

// control covers a connection whose data is not acknowledged.
func (w deadPeerWatch) control(_, _ string, raw syscall.RawConn) error {
	const milliseconds = 2900
	var optionErr error
	err := raw.Control(func(fd uintptr) {
		optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, milliseconds*w.slowdown)
	})
	return errors.Join(err, optionErr)
}
