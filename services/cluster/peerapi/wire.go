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

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

const (
	protocol        = "keelson-peer/1"
	controllerGroup = "keelson:controllers"
	revisionGroup   = "keelson:revision:"
	// Limits on one line: to a controller, and from one.
	maxRequest, maxReply = 32 << 10, 16 << 20
	callTimeout          = 20 * time.Second
)

// The calls.
const (
	callJoin        = "join"
	callFollow      = "follow"
	callKnock       = "knock"
	callSecrets     = "secrets"
	callCredentials = "credentials"
	callSettings    = "settings"
	callCertify     = "certify"
	callTookStep    = "took-step"
	callTime        = "time"
)

type request struct {
	Call   string `json:"call"`
	Name   string `json:"name"`
	BootID string `json:"bootID,omitempty"`
	// Revision is that of the caller's roster. Only a controller with a later one can tell that it was removed.
	Revision int64 `json:"revision,omitempty"`

	Token     string `json:"token,omitempty"`
	Proof     []byte `json:"proof,omitempty"`
	MachineID string `json:"machineID,omitempty"`
	// Hardware is for a Node document to claim. Unnamed says that the name is only made up.
	Hardware config.Hardware `json:"hardware,omitzero"`
	Unnamed  bool            `json:"unnamed,omitempty"`

	Records []*membership.Record `json:"records,omitempty"`
	Keys    kubecerts.Keys       `json:"keys,omitempty"`
	Report  nodeconfig.Report    `json:"report,omitzero"`
	Step    int64                `json:"step,omitempty"`
	// Revocations are the caller's, for a controller that has been restored.
	Revocations revocation.List `json:"revocations,omitzero"`
}

type reply struct {
	Refusal *membership.Refusal `json:"refusal,omitempty"`
	Error   string              `json:"error,omitempty"`

	Proof       []byte                 `json:"proof,omitempty"`
	Welcome     *welcome               `json:"welcome,omitempty"`
	Update      *membership.Update     `json:"update,omitempty"`
	Secrets     *pki.Secrets           `json:"secrets,omitempty"`
	Credentials *kubecerts.Grant       `json:"credentials,omitempty"`
	Settings    *nodeconfig.Assignment `json:"settings,omitempty"`
	Certified   *certified             `json:"certified,omitempty"`
	Time        time.Time              `json:"time,omitzero"`
	// Controllers are where one that knocks with an old roster can get the new.
	Controllers []netip.Addr `json:"controllers,omitempty"`
}

// certified is a member's certificate for the node API, with its chain, and that API's authorities. Both are PEM.
type certified struct {
	Certificate []byte `json:"certificate"`
	Trust       []byte `json:"trust"`
}

// A welcome is the rest of a new member's identity.
type welcome struct {
	Name string `json:"name"`
	certified
	Owner   seed.Owner     `json:"owner"`
	Cluster config.Cluster `json:"cluster"`
}

// A line is one connection.
type line struct {
	*tls.Conn
	in      *bufio.Reader
	limit   int
	timeout time.Duration
}

func newLine(conn *tls.Conn, limit, slowdown int) line {
	return line{conn, bufio.NewReaderSize(conn, 512), limit, time.Duration(slowdown) * callTimeout}
}

func (l line) peer() *x509.Certificate { return l.ConnectionState().PeerCertificates[0] }

func (l line) from() netip.Addr {
	return l.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
}

// hangUp does not wait, as Close would, to say goodbye to a peer that may be dead.
func (l line) hangUp() { l.NetConn().Close() }

func send[T request | reply | membership.Update](l line, message T) error {
	if err := l.SetWriteDeadline(time.Now().Add(l.timeout)); err != nil {
		return err
	}
	return json.NewEncoder(l).Encode(message)
}

func receive[T request | reply | membership.Update](l line) (message T, err error) {
	var text []byte
	for more := true; more; more = errors.Is(err, bufio.ErrBufferFull) {
		var part []byte
		part, err = l.in.ReadSlice('\n')
		if text = append(text, part...); len(text) > l.limit {
			return message, fmt.Errorf("a message is longer than %d bytes", l.limit)
		}
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("the other side hung up")
	}
	if err != nil {
		return message, err
	}
	return message, json.Unmarshal(text, &message)
}

func (l line) call(r request) (reply, error) {
	if err := l.SetReadDeadline(time.Now().Add(l.timeout)); err != nil {
		return reply{}, err
	}
	if err := send(l, r); err != nil {
		return reply{}, err
	}
	answer, err := receive[reply](l)
	switch {
	case err != nil:
		return reply{}, err
	case answer.Refusal != nil:
		return reply{}, answer.Refusal
	case answer.Error != "":
		return reply{}, errors.New(answer.Error)
	}
	return answer, l.SetReadDeadline(time.Time{})
}

// vigilance has the kernel give a connection up after three seconds of silence.
type vigilance int

func (v vigilance) keepAlive() net.KeepAliveConfig {
	return net.KeepAliveConfig{
		Enable:   true,
		Idle:     time.Duration(v) * time.Second,
		Interval: time.Duration(v) * time.Second,
		Count:    2,
	}
}

// control does the same for data that is not acknowledged.
func (v vigilance) control(_, _ string, raw syscall.RawConn) error {
	var err error
	failure := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 2900*int(v))
	})
	return errors.Join(failure, err)
}

// dial connects to whoever is there; the caller decides whether to believe it. The connection ends with ctx.
func dial(ctx context.Context, from netip.Addr, to string, own tls.Certificate, slowdown int) (line, error) {
	v := vigilance(slowdown)
	dialer := &net.Dialer{
		KeepAliveConfig: v.keepAlive(),
		Control:         v.control,
		Timeout:         time.Duration(slowdown) * callTimeout,
	}
	if from.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 0))
	}
	conn, err := (&tls.Dialer{NetDialer: dialer, Config: &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{own}, NextProtos: []string{protocol}, InsecureSkipVerify: true,
	}}).DialContext(ctx, "tcp", to)
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return line{}, failure.Err // without the source port, so that the same trouble reads the same
	} else if err != nil {
		return line{}, err
	}
	l := newLine(conn.(*tls.Conn), maxReply, slowdown)
	context.AfterFunc(ctx, l.hangUp)
	return l, nil
}
