package peers

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/credentials"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/membership"
	"github.com/keelson-os/keelson/services/pki"
	"github.com/keelson-os/keelson/services/rollout"
	"github.com/keelson-os/keelson/services/settings"
)

// maxUnknown is how many connections may be open that have not yet shown to be a member's.
const maxUnknown = 256

var errNoQuorum = errors.New("that controller is not part of a quorum")

// Powers are what a node has only as a controller. Each may be missing.
type Powers struct {
	Seat   *identity.Seat
	Store  *membership.Store
	PKI    pki.PKI
	Config *rollout.Store
	Names  settings.Names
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
	secure := &tls.Config{MinVersion: tls.VersionTLS13, NextProtos: []string{protocol}, ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.certificate() }}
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
			defer known()
			s.answer(ctx, newLine(tls.Server(conn, secure), maxRequest, s.Identity.Cluster.Slowdown), known)
		})
	}
}

type seatedCertificate struct {
	seat        *identity.Seat
	revision    int64
	certificate *tls.Certificate
}

// certificate is the node's own, or while it has a seat one for the same key that says so, and how recent its roster is.
func (s *Server) certificate() (*tls.Certificate, error) {
	seat, revision := s.Powers().Seat, s.Book.View().Revision
	if seat == nil {
		return new(s.key.TLS()), nil
	}
	if known := s.seated.Load(); known != nil && known.seat == seat && known.revision == revision {
		return known.certificate, nil
	}
	authority, err := seat.Authority(pki.Node)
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
	certificate := &tls.Certificate{Certificate: [][]byte{signed.Raw, authority.Certificate.Raw}, PrivateKey: s.key.Key, Leaf: signed}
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
		if _, err = s.member(l, r); err == nil {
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

// member returns the caller, if this node is a controller and accepts it.
func (s *Server) member(l line, r request) (*membership.Member, error) {
	v := s.Book.View()
	m := v.Accepts(r.Name, l.peer().RawSubjectPublicKeyInfo)
	switch self := v.Members[v.Self]; {
	case self == nil || !self.Seated() || v.Refusal() != "":
		return nil, errors.New("that node is not a controller")
	case m == nil && v.Revision > r.Revision:
		return nil, &membership.Refusal{Kind: membership.Removed, Reason: "this key is not a member's"}
	case m == nil:
		if s.trust.Load().Vouch(l.peer()) == nil { // it may be a controller that has joined since this one's disk was copied
			s.Locate(l.from())
		}
		return nil, errors.New("that controller has not heard of this node yet")
	case v.Revision < r.Revision && len(v.Voters()) == 1 && self.Voter:
		return nil, errors.New(`that controller has gone back to an earlier state; if it is the only one, run "keelson recover quorum"`)
	}
	return m, s.Book.CheckOriginal(m.Name, r.BootID, l.from())
}

// inform keeps a member up to date for as long as it is one. It returns an error only before it has answered.
func (s *Server) inform(ctx context.Context, l line, r request) error {
	detach, err := s.Book.Attach(r.Name, r.BootID, l.from())
	if err != nil {
		return err
	}
	defer detach()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	defer l.hangUp()
	// Only records are taken from a follower, and those cannot fail.
	_ = errors.Join(l.SetReadDeadline(time.Time{}), s.Book.Apply(membership.Update{Records: r.Records}))
	go func() {
		defer hangUp()
		for u, err := receive[membership.Update](l); err == nil; u, err = receive[membership.Update](l) {
			_ = s.Book.Apply(membership.Update{Records: u.Records})
		}
	}()
	whole, news := s.Book.Follow()
	if whole.Revision <= r.Revision {
		whole.Revision, whole.Members, whole.Keys = 0, nil, nil
	}
	for alive := send(l, reply{Update: &whole}) == nil; alive; news = news.Next {
		select {
		case <-news.Ready:
		case <-ctx.Done():
			return nil
		}
		if news.Update.Revision != 0 {
			_, refused := s.member(l, r)
			alive = refused == nil
		}
		alive = alive && send(l, news.Update) == nil
	}
	return nil
}

func (s *Server) secrets(l line, r request) (*pki.Secrets, error) {
	m, err := s.member(l, r)
	seat := s.Powers().Seat
	switch {
	case err != nil:
		return nil, err
	case !m.Has(config.Controller) || !m.Seated():
		return nil, &membership.Refusal{Kind: membership.Denied, Reason: m.Name + " is not a controller"}
	case seat == nil:
		return nil, errors.New("that controller has not got the secrets itself yet")
	}
	return &seat.Secrets, nil
}

func (s *Server) assignment(ctx context.Context, l line, r request) (*settings.Assignment, error) {
	m, err := s.member(l, r)
	if err != nil {
		return nil, err
	}
	store := s.Powers().Config
	if store == nil {
		return nil, errNoQuorum
	}
	return store.Pull(ctx, m, r.Report)
}

func (s *Server) credentials(l line, r request) (*credentials.Grant, error) {
	m, err := s.member(l, r)
	if err != nil {
		return nil, err
	}
	if err := s.checkAddress(m.Name, l.from()); err != nil {
		return nil, err
	}
	authorities := s.Powers().PKI
	if authorities == nil {
		return nil, errors.New("that controller has not read the PKI yet")
	}
	addresses := append(s.Identity.NodeAddresses(m.Slot, l.from()), l.from())
	return credentials.Sign(authorities[pki.Kubernetes], m.Name, m.KeyID(), addresses, s.Powers().Names.LeafLifetime, r.Keys)
}

// checkAddress keeps a member from a certificate with which it could pose as another server.
func (s *Server) checkAddress(name string, address netip.Addr) error {
	v, id, names := s.Book.View(), s.Identity, s.Powers().Names
	if own := v.Records[name]; own == nil || own.Address != address {
		return fmt.Errorf("the call came from %s, which %s has not told to be its address", address, name)
	}
	taken := address.String() == names.VirtualIP || slices.Contains(names.ExtraSANs, address.String()) ||
		ranges.Contain(slices.Concat(id.ServiceRanges(), id.ClusterPodRanges()), address)
	for other, record := range v.Records {
		taken = taken || record.Address == address && other != name && v.InTouch(other)
	}
	if taken {
		return &membership.Refusal{Kind: membership.Denied, Reason: fmt.Sprintf("the address %s is in other use in the cluster", address)}
	}
	return nil
}
