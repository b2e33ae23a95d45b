package peerapi

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

const (
	// maxUnauthenticated is how many connections may be open that are not a member's lasting call.
	maxUnauthenticated = 256
	acceptRetryPause   = 100 * time.Millisecond
)

var errNoQuorum = reason.ControllerNoQuorum.New("that controller is not part of a quorum")

// A Backend is what a server needs to answer as a controller. Any part of it may be missing at any time.
type Backend struct {
	ControllerSecrets *identity.ControllerSecrets
	Store             *membership.Store
	PKI               pki.PKI
	Config            *configrollout.Store
	Names             nodeconfig.Names
}

// A Server answers other nodes.
type Server struct {
	*Node
	// Backend returns what the node has at the moment.
	Backend func() Backend
	// Capture does the work of a capture, and returns the error that is to end it.
	Capture capturelink.Handler
	Copies  CopyKeeper

	lastCertificate atomic.Pointer[controllerCertificate]
}

// Listen opens a port for [Server.Serve].
func (s *Server) Listen(ctx context.Context, address string) (net.Listener, error) {
	watch := deadPeerWatch{s.Identity.Cluster.Slowdown}
	listen := net.ListenConfig{KeepAliveConfig: watch.keepAlive(), Control: watch.control}
	return listen.Listen(ctx, "tcp", address)
}

// Serve answers calls until ctx ends, and then closes the listener.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	context.AfterFunc(ctx, func() { listener.Close() })
	secure := &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{protocol},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.certificate() },
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	unauthenticated := semaphore.NewWeighted(maxUnauthenticated)
	for unauthenticated.Acquire(ctx, 1) == nil {
		release := sync.OnceFunc(func() { unauthenticated.Release(1) })
		accepted, err := listener.Accept()
		if err != nil { // The listener is closed, or the process is out of descriptors for the moment.
			release()
			retry.Sleep(ctx, acceptRetryPause)
			continue
		}
		c := newConn(tls.Server(accepted, secure), maxRequest, s.Identity.Cluster.Slowdown)
		calls.Go(func() {
			defer graph.Contain(ctx)
			defer release()
			s.serveConn(ctx, c, release)
		})
	}
}

// serveConn answers one call. It calls authenticated when a member begins a call that lasts.
func (s *Server) serveConn(ctx context.Context, c conn, authenticated func()) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, c.abort)
	if err := c.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return
	}
	r, err := receive[request](c)
	if err != nil {
		return
	}
	var answer reply
	if serve := s.streamed(r.Call); serve != nil {
		err = serve(ctx, c, r, authenticated)
		if err == nil {
			return
		}
	} else {
		answer, err = s.answer(ctx, c, r)
	}
	if err != nil {
		answer = failureReply(err)
	}
	_ = send(c, answer) // If this fails, the caller asks again.
}

// streamed returns the handler of a call that goes on after its reply, or nil. A handler returns an error only if it
// has not replied yet.
func (s *Server) streamed(call string) func(ctx context.Context, c conn, r request, authenticated func()) error {
	switch call {
	case callFollow:
		return s.serveFollow
	case callCapture:
		return s.serveCapture
	case callCopy:
		return s.serveCopy
	default:
		return nil
	}
}

// answer handles the calls that end with their reply.
func (s *Server) answer(ctx context.Context, c conn, r request) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	var handle func(context.Context, memberCall) (reply, error)
	switch r.Call {
	case callJoin:
		return s.answerJoin(ctx, c, r)
	case callReadmit:
		return s.answerReadmit(ctx, c, r)
	case callKnock:
		return s.answerKnock(c)
	case callSecrets:
		handle = s.answerSecrets
	case callCredentials:
		handle = s.answerCredentials
	case callSettings:
		handle = s.answerSettings
	case callCertify:
		handle = s.answerCertify
	case callTookStep:
		handle = s.answerTookStep
	case callTime:
		handle = answerTime
	default:
		return reply{}, fmt.Errorf("there is no call %.32q", r.Call)
	}
	caller, err := s.authenticate(c, r)
	if err != nil {
		return reply{}, err
	}
	return handle(ctx, memberCall{request: r, caller: caller, conn: c})
}

// A memberCall is a request from an authenticated member.
type memberCall struct {
	request
	caller *membership.Member
	conn   conn
}
