package peerapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// maxUnknown is how many connections may be open that have not yet shown to be a member's.
const maxUnknown = 256

var errNoQuorum = errors.New("that controller is not part of a quorum")

// Powers are what a node has only as a controller. Each may be missing.
type Powers struct {
	ControllerSecrets *identity.ControllerSecrets
	Store             *membership.Store
	PKI               pki.PKI
	Config            *configrollout.Store
	Names             nodeconfig.Names
}

// A Server answers other nodes.
type Server struct {
	*Node
	Powers func() Powers
}

// Listen opens a port for [Server.Serve].
func (s *Server) Listen(ctx context.Context, address string) (net.Listener, error) {
	v := vigilance(s.Identity.Cluster.Slowdown)
	return (&net.ListenConfig{KeepAliveConfig: v.keepAlive(), Control: v.control}).Listen(ctx, "tcp", address)
}

// Serve answers until ctx ends, and then closes the listener.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	context.AfterFunc(ctx, func() { listener.Close() })
	secure := &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{protocol},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.certificate() },
	}
	var answering sync.WaitGroup
	defer answering.Wait()
	for unknown := semaphore.NewWeighted(maxUnknown); unknown.Acquire(ctx, 1) == nil; {
		known := sync.OnceFunc(func() { unknown.Release(1) })
		conn, err := listener.Accept()
		if err != nil { // closed, or out of descriptors for the moment
			known()
			graph.Sleep(ctx, 100*time.Millisecond)
			continue
		}
		answering.Go(func() {
			defer graph.Contain(ctx)
			defer known()
			s.answer(ctx, newLine(tls.Server(conn, secure), maxRequest, s.Identity.Cluster.Slowdown), known)
		})
	}
}

type seatedCertificate struct {
	seat        *identity.ControllerSecrets
	revision    int64
	certificate *tls.Certificate
}

// certificate is the node's own, or while it has a seat one for the same key that says so, and how recent its roster is.
func (s *Server) certificate() (*tls.Certificate, error) {
	seat, revision := s.Powers().ControllerSecrets, s.MemberCache.View().Revision
	if seat == nil {
		return new(s.key.TLS()), nil
	}
	if known := s.seated.Load(); known != nil && known.seat == seat && known.revision == revision {
		return known.certificate, nil
	}
	authority, err := seat.CA(pki.Node)
	if err != nil {
		return nil, err
	}
	r := identity.Request(s.Identity.Name)
	r.Groups = []string{controllerGroup, fmt.Sprint(revisionGroup, revision)}
	signed, err := authority.Sign(r, s.key.Key.Public())
	if err != nil {
		return nil, err
	}
	// With the authority in the chain, a machine that has only its hash can check it.
	certificate := &tls.Certificate{
		Certificate: [][]byte{signed.Raw, authority.Certificate.Raw},
		PrivateKey:  s.key.Key,
		Leaf:        signed,
	}
	s.seated.Store(&seatedCertificate{seat, revision, certificate})
	return certificate, nil
}

func (s *Server) answer(ctx context.Context, l line, known func()) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, l.hangUp)
	if l.SetDeadline(time.Now().Add(l.timeout)) != nil {
		return
	}
	r, err := receive[request](l)
	if err != nil {
		return
	}
	var answer reply
	call, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	switch r.Call {
	case callJoin:
		answer, err = s.admit(call, l, r)
	case callKnock:
		answer.Controllers, err = s.answerKnock(l)
	case callFollow:
		if err = s.uphold(call, r); err == nil {
			_, err = s.member(l, r)
		}
		if err == nil {
			known()
			err = s.inform(ctx, l, r)
		}
	case callSecrets:
		answer.Secrets, err = s.secrets(l, r)
	case callCredentials:
		answer.Credentials, err = s.credentials(l, r)
	case callSettings:
		answer.Settings, err = s.assignment(call, l, r)
	case callCertify:
		answer.Certified, err = s.certify(l, r)
	case callTookStep:
		err = s.tookStep(call, l, r)
	case callTime:
		_, err = s.member(l, r)
		answer.Time = time.Now()
	default:
		err = fmt.Errorf("there is no call %.32q", r.Call)
	}
	if refusal, ok := errors.AsType[*membership.Refusal](err); ok {
		answer = reply{Refusal: refusal}
	} else if err != nil {
		answer = reply{Error: err.Error()}
	}
	_ = send(l, answer) // the caller asks again
}
