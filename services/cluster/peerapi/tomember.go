package peerapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// bulkPatience multiplies the silence after which a connection is given up, once it carries much data. It may then
// fill the network's queues itself, and nothing waits to learn that its peer is dead.
const bulkPatience = 10

// ErrOldRelease is the error of a call that the member's release does not have.
var ErrOldRelease = errors.New(`it runs a release that is too old for this; run "keelson upgrade"`)

// openMember makes a call from this controller to a member. The connection stays open until ctx ends.
func (n *Node) openMember(ctx context.Context, name string, r request) (bulk, reply, error) {
	v := n.MemberCache.View()
	m, record := v.Members[name], v.Records[name]
	if !m.Accepted() {
		return bulk{}, reply{}, errors.New("it is not a member of the cluster")
	}
	if record == nil {
		return bulk{}, reply{}, errors.New("its address is not known")
	}
	c, err := n.dial(ctx, record.Address, n.key.TLS())
	if err != nil {
		return bulk{}, reply{}, fmt.Errorf("it does not answer at %s: %w", record.Address, err)
	}
	if !bytes.Equal(m.Key, c.peerKey()) {
		return bulk{}, reply{}, errors.New("another machine has its address")
	}
	r.Name, r.BootID, r.Revision = v.Self, n.bootID, v.Revision
	c.limit = maxRequest // A member is trusted less than a controller.
	answer, err := c.exchange(r)
	if err != nil {
		return bulk{}, reply{}, err
	}
	if answer.Error != "" && answer.Code == "" { // A release that has the call gives each of its failures a code.
		return bulk{}, reply{}, ErrOldRelease
	}
	if err := answer.failure(); err != nil {
		// This is no membership.Refusal: a member's word decides nothing about this node.
		return bulk{}, reply{}, fmt.Errorf("it refuses: %.300q", err.Error())
	}
	b, err := newBulk(c, n.Identity.Cluster.Slowdown)
	return b, answer, err
}

// admitController returns a context that lasts while the caller is a member of etcd.
func (s *Server) admitController(ctx context.Context, c conn, r request) (context.Context, error) {
	admits := func(v membership.View) bool {
		m := v.Accepts(r.Name, c.peerKey())
		return m != nil && m.InEtcd() && v.Refused() == nil
	}
	refusal := membership.RefuseAs(membership.Denied, reason.AccessDenied,
		"the caller is not a controller of this node's cluster")
	if !admits(s.MemberCache.View()) {
		return nil, refusal
	}
	admitted, revoke := context.WithCancelCause(ctx)
	go func() {
		defer graph.Contain(ctx)
		defer revoke(refusal)
		for v := range s.MemberCache.Views(ctx) {
			if !admits(v) {
				c.abort()
				return
			}
		}
	}()
	return admitted, nil
}

// A bulk is a connection after its reply, when it carries plain bytes. A read may wait for good, and a write may not.
type bulk struct{ c conn }

func newBulk(c conn, slowdown int) (bulk, error) {
	raw, err := tcpOf(c.Conn).SyscallConn()
	if err != nil {
		return bulk{}, err
	}
	if err := (deadPeerWatch{slowdown * bulkPatience}).control("", "", raw); err != nil {
		return bulk{}, err
	}
	return bulk{c}, c.SetReadDeadline(time.Time{})
}

func tcpOf(secure *tls.Conn) *net.TCPConn { return secure.NetConn().(*net.TCPConn) }

func (b bulk) Read(p []byte) (int, error) { return b.c.in.Read(p) }

func (b bulk) Write(p []byte) (int, error) {
	if err := b.c.SetWriteDeadline(time.Now().Add(3 * b.c.timeout)); err != nil {
		return 0, err
	}
	return b.c.Write(p)
}

func (b bulk) Close() error {
	b.c.abort()
	return nil
}

// linger waits for the caller to hang up. To close with something unread would reset the connection, and the caller
// could lose the last that was sent. It may run beside another reader, since it goes below TLS.
func (b bulk) linger() {
	raw := tcpOf(b.c.Conn)
	if raw.SetReadDeadline(time.Now().Add(b.c.timeout)) == nil {
		_, _ = io.Copy(io.Discard, raw)
	}
}
