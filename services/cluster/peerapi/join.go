package peerapi

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/contact"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// joiningSlowdown is for a machine that has not learned the cluster's yet.
const joiningSlowdown = 4

// An Admission is what a new member is to keep.
type Admission struct {
	Identity   *identity.Identity
	MemberList membership.List
	Settings   nodeconfig.Assignment
}

func (a Admission) save(network config.Network) error {
	if err := membership.ListFormat.Save(layout.MemberList, a.MemberList); err != nil {
		return err
	}
	return nodeconfig.Join(a.Settings, network)
}

// Joiner is [Join] through each of a seed's controllers. It saves all but the identity.
func Joiner() identity.Joiner {
	return func(ctx context.Context, s seed.Seed, applicant identity.Identity, hardware config.Hardware) (*identity.Identity, error) {
		var causes []string
		for _, host := range s.Controllers {
			a, err := Join(
				ctx,
				net.JoinHostPort(host, strconv.Itoa(layout.PeerPort)),
				s.Token,
				applicant,
				hardware,
				s.Name == "",
			)
			if err == nil {
				return a.Identity, a.save(s.Network(hardware))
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
func Join(
	ctx context.Context,
	address, text string,
	id identity.Identity,
	hardware config.Hardware,
	unnamed bool,
) (Admission, error) {
	t, err := token.Parse(text)
	if err != nil {
		return Admission{}, err
	}
	key, err := pki.ParseCertificate(id.Credential)
	if err != nil {
		return Admission{}, err
	}
	answer, err := apply(
		ctx,
		address,
		t,
		key,
		request{
			Call:      callJoin,
			Name:      id.Name,
			MachineID: id.MachineID,
			Token:     t.ID,
			Hardware:  hardware,
			Unnamed:   unnamed,
		},
	)
	if err != nil {
		return Admission{}, err
	}
	w := answer.Welcome
	book := membership.NewCache(w.Name, key, membership.List{})
	private, err := pki.KeyPEM(key.Key)
	if err != nil {
		return Admission{}, err
	}
	if err := book.Apply(*answer.Update); err != nil {
		return Admission{}, err
	}
	self := book.View().Members[w.Name]
	if self == nil {
		return Admission{}, errors.New("this node was removed as it joined")
	}
	id.Name, id.Index, id.Credential, id.Trust, id.Owner, id.Cluster = w.Name, self.Index, slices.Concat(
		w.Certificate,
		private,
	), w.Trust, w.Owner, w.Cluster
	id.Step = self.Step
	return Admission{&id, book.View().List, *answer.Settings}, nil
}

func apply(ctx context.Context, address string, t token.Token, key pki.Certificate, r request) (reply, error) {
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
	if answer.Welcome == nil || answer.Update == nil || answer.Settings == nil {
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
		return fmt.Errorf(
			"the token is for another cluster: it names the authority %.12s, and that controller's is %.12s",
			t.Authority,
			hash,
		)
	}
	return (&pki.CA{Certificate: chain[1], Trusted: chain[1:]}).Vouch(chain[0])
}

func (s *Server) admit(ctx context.Context, l line, r request) (reply, error) {
	powers := s.Powers()
	if powers.ControllerSecrets == nil || powers.Store == nil || powers.Config == nil {
		return reply{}, errNoQuorum
	}
	secret, err := powers.Store.TokenSecret(ctx, r.Token)
	if err != nil {
		return reply{}, err
	}
	if contact.Verify(l.ConnectionState(), contact.Caller, secret, []byte(r.Name), r.Proof) != nil {
		return reply{}, membership.Refuse(membership.Denied, "the secret of the token %s is wrong", r.Token)
	}
	f, err := powers.Config.InForce(ctx)
	if err != nil {
		return reply{}, err
	}
	name, badName := nameFor(f, r)
	lacking := f.Cluster.Require.Check(r.Hardware.Has)
	if err := errors.Join(badName, lacking); err != nil {
		return reply{}, membership.Refuse(membership.Denied, "%v", err)
	}
	m, err := powers.Store.Admit(
		ctx,
		r.Token,
		name,
		r.MachineID,
		l.peer().RawSubjectPublicKeyInfo,
		f.Node(name).Roles...)
	if err != nil {
		return reply{}, err
	}
	assignment, err := powers.Config.Pull(ctx, m, nodeconfig.Report{})
	if err != nil {
		return reply{}, err
	}
	signed, err := certify(powers.ControllerSecrets, m.Name, l.peer())
	if err != nil {
		return reply{}, err
	}
	proof, err := contact.Prove(l.ConnectionState(), contact.Node, secret, signed.Trust)
	return reply{
		Proof:    proof,
		Update:   new(s.MemberCache.View().Whole()),
		Settings: assignment,
		Welcome: &welcome{
			m.Name,
			*signed,
			s.MemberCache.View().Owner(s.Identity.Owner),
			s.Identity.Cluster.Fixed(),
		},
	}, err
}

func nameFor(f *config.File, r request) (string, error) {
	claimed, err := f.Claim(r.Hardware)
	name := cmp.Or(claimed, r.Name)
	switch {
	case err != nil:
		return "", err
	case name != r.Name && !r.Unnamed:
		return "", fmt.Errorf("its seed names this machine %.63s, and a Node document claims it as %s", r.Name, claimed)
	case claimed == "" && f.Node(name).Match != config.Machine{}:
		return "", fmt.Errorf("the Node document of %s claims another machine", name)
	// A node's name goes into a server's certificate, from the same authority as the apiserver's.
	case slices.ContainsFunc(f.Cluster.Kubernetes.ExtraSANs, func(san string) bool { return strings.EqualFold(san, name) }):
		return "", fmt.Errorf("the name %s is reserved for the cluster's own servers", name)
	}
	return name, nil
}
