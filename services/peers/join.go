package peers

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/api/contact"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/membership"
	"github.com/keelson-os/keelson/services/pki"
)

// joiningSlowdown is for a machine that has not learned the cluster's yet.
const joiningSlowdown = 4

// Joiner is [Join], and saves the roster at path.
func Joiner(path string) identity.Joiner {
	return func(ctx context.Context, s seed.Seed, applicant identity.Identity) (*identity.Identity, error) {
		var causes []string
		for _, host := range s.Controllers {
			id, roster, err := Join(ctx, net.JoinHostPort(host, strconv.Itoa(layout.PeerPort)), s.Token, applicant)
			if err == nil {
				return id, membership.RosterFormat.Save(path, roster)
			}
			causes = append(causes, fmt.Sprintf("cannot join through %s: %v", host, err))
			if _, refused := errors.AsType[*membership.Refusal](err); refused {
				return nil, errors.New(causes[len(causes)-1])
			}
		}
		return nil, errors.New(strings.Join(causes, "; "))
	}
}

// Join asks the controller at an address and port to take the applicant in.
func Join(ctx context.Context, address, text string, id identity.Identity) (*identity.Identity, membership.Roster, error) {
	t, err1 := token.Parse(text)
	key, err2 := pki.ParseLeaf(id.Credential)
	if err := errors.Join(err1, err2); err != nil {
		return nil, membership.Roster{}, err
	}
	answer, err := apply(ctx, address, t, key, request{Call: callJoin, Name: id.Name, MachineID: id.MachineID, Token: t.ID})
	if err != nil {
		return nil, membership.Roster{}, err
	}
	book := membership.NewBook(id.Name, key, membership.Roster{})
	private, err := pki.KeyPEM(key.Key)
	if err := errors.Join(err, book.Apply(*answer.Update)); err != nil {
		return nil, membership.Roster{}, err
	}
	roster, w := book.View().Roster, answer.Welcome
	self := roster.Members[id.Name]
	if self == nil {
		return nil, roster, errors.New("this node was removed as it joined")
	}
	id.Slot, id.Credential, id.Trust, id.Owner, id.Cluster = self.Slot, append(w.Certificate, private...), w.Trust, w.Owner, w.Cluster
	return &id, roster, nil
}

func apply(ctx context.Context, address string, t token.Token, key pki.Leaf, r request) (reply, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	l, err := dial(ctx, netip.Addr{}, address, key.TLS(), joiningSlowdown)
	if err != nil {
		return reply{}, err
	}
	state := l.ConnectionState()
	if err := checkChain(state.PeerCertificates, t); err != nil {
		return reply{}, err
	}
	if r.Proof, err = contact.Prove(state, contact.Caller, t.Secret, []byte(r.Name)); err != nil {
		return reply{}, err
	}
	answer, err := l.call(r)
	if err != nil {
		return reply{}, err
	}
	if answer.Welcome == nil || answer.Update == nil {
		return reply{}, errors.New("the controller's answer is incomplete")
	}
	return answer, contact.Verify(state, contact.Node, t.Secret, answer.Welcome.Trust, answer.Proof)
}

// checkChain reports whether the other side is a controller of the token's cluster.
func checkChain(chain []*x509.Certificate, t token.Token) error {
	if len(chain) != 2 || !slices.Contains(chain[0].Subject.Organization, controllerGroup) {
		return errors.New("that node is not a controller")
	}
	if hash := token.Hash(chain[1]); hash != t.Authority {
		return fmt.Errorf("the token is for another cluster: it names the authority %.12s, and that controller's is %.12s", t.Authority, hash)
	}
	return (&pki.Authority{Certificate: chain[1], Trusted: chain[1:]}).Vouch(chain[0])
}

func (s *Server) admit(ctx context.Context, l line, r request) (reply, error) {
	powers := s.Powers()
	if powers.Seat == nil || powers.Store == nil {
		return reply{}, errors.New("that controller is not part of a quorum")
	}
	secret, err := powers.Store.TokenSecret(ctx, r.Token)
	if err != nil {
		return reply{}, err
	}
	if contact.Verify(l.ConnectionState(), contact.Caller, secret, []byte(r.Name), r.Proof) != nil {
		return reply{}, &membership.Refusal{Kind: membership.Denied, Reason: "the secret of the token " + r.Token + " is wrong"}
	}
	m, err := powers.Store.Admit(ctx, r.Token, r.Name, r.MachineID, l.peer().RawSubjectPublicKeyInfo)
	if err != nil {
		return reply{}, err
	}
	authority, err := powers.Seat.Authority(pki.Node)
	if err != nil {
		return reply{}, err
	}
	certificate, err1 := authority.Sign(identity.Request(m.Name), l.peer().PublicKey)
	proof, err2 := contact.Prove(l.ConnectionState(), contact.Node, secret, authority.Bundle())
	return reply{Proof: proof, Update: new(s.Book.View().Whole()),
		Welcome: &welcome{pki.CertificatesPEM(certificate), authority.Bundle(), s.Identity.Owner, s.Identity.Cluster}}, errors.Join(err1, err2)
}
