package peerapi

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/contact"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// joiningSlowdown stands in for the cluster's slowdown, which a joining machine does not know yet.
const joiningSlowdown = 4

// An Admission is what a new member has to save.
type Admission struct {
	Identity   *identity.Identity
	MemberList membership.List
	Settings   nodeconfig.Assignment
}

// Joiner returns the function with which a new machine joins. It tries each of a seed's controllers until one admits
// or refuses the machine. It saves the list of members and the settings, and leaves the identity to its caller.
func Joiner(runs release.Release) identity.Joiner {
	return func(
		ctx context.Context, s seed.Seed, applicant identity.Identity, hardware config.Hardware,
	) (*identity.Identity, error) {
		return joinAndSave(ctx, s, applicant, Machine{Hardware: hardware, Release: runs, Unnamed: s.Name == ""})
	}
}

// A Machine is what an applicant says of itself, beside its identity.
type Machine struct {
	Hardware config.Hardware
	Release  release.Release
	// Unnamed says that it has made up its name, and takes the one that the configuration has for it.
	Unnamed bool
}

func joinAndSave(ctx context.Context, s seed.Seed, applicant identity.Identity, m Machine) (*identity.Identity, error) {
	var failures []error
	for _, host := range s.Controllers {
		address := net.JoinHostPort(host, strconv.Itoa(layout.PeerPort))
		a, err := Join(ctx, address, s.Token, applicant, m)
		if err == nil {
			return a.Identity, a.save(s.Network(m.Hardware))
		}
		err = fmt.Errorf("cannot join through %s: %w", host, err)
		if _, refused := errors.AsType[*membership.Refusal](err); refused {
			return nil, joinFailures([]error{err})
		}
		failures = append(failures, err)
	}
	return nil, joinFailures(failures)
}

func (a Admission) save(network config.Network) error {
	if err := membership.ListFormat.Save(layout.MemberList, a.MemberList); err != nil {
		return err
	}
	return nodeconfig.Join(a.Settings, network)
}

// Join asks the controller at an address and port to admit a machine.
func Join(ctx context.Context, address, tokenText string, id identity.Identity, m Machine) (Admission, error) {
	t, err := token.Parse(tokenText)
	if err != nil {
		return Admission{}, err
	}
	key, err := pki.ParseCertificate(id.Credential)
	if err != nil {
		return Admission{}, err
	}
	answer, err := requestJoin(ctx, address, t, key, request{
		Call:      callJoin,
		Name:      id.Name,
		MachineID: id.MachineID,
		Token:     t.ID,
		Hardware:  m.Hardware,
		Release:   m.Release,
		Unnamed:   m.Unnamed,
	})
	if err != nil {
		return Admission{}, err
	}
	return admissionFrom(answer, id, key)
}

// requestJoin makes the call, and returns the reply only if the controller has proved the token's secret too.
func requestJoin(ctx context.Context, address string, t token.Token, key pki.Certificate, r request) (reply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, err := dial(ctx, netip.Addr{}, address, key.TLS(), joiningSlowdown)
	if err != nil {
		return reply{}, err
	}
	state := c.ConnectionState()
	if err := checkChain(state.PeerCertificates, t); err != nil {
		return reply{}, err
	}
	r.Proof, err = contact.Prove(state, contact.Caller, t.Secret, []byte(r.Name))
	if err != nil {
		return reply{}, err
	}
	answer, err := c.call(r)
	if err != nil {
		return reply{}, err
	}
	if answer.Welcome == nil || answer.Update == nil || answer.Settings == nil {
		return reply{}, errIncomplete
	}
	if err := contact.Verify(state, contact.Node, t.Secret, answer.Welcome.Trust, answer.Proof); err != nil {
		return reply{}, err
	}
	return answer, nil
}

// checkChain returns nil if a server's certificates are those of a controller of the token's cluster.
func checkChain(chain []*x509.Certificate, t token.Token) error {
	if len(chain) != 2 || !slices.Contains(chain[0].Subject.Organization, controllerGroup) {
		return errors.New("that node is not a controller")
	}
	if hash := token.Hash(chain[1]); hash != t.Authority {
		return reason.TokenRefused.Wrap(fmt.Errorf(
			"the token is for another cluster: it names the CA %.12s, and that controller's is %.12s",
			t.Authority, hash))
	}
	ca := pki.CA{Certificate: chain[1], Trusted: chain[1:]}
	return ca.Vouch(chain[0])
}

// admissionFrom completes the applicant's identity from a controller's reply.
func admissionFrom(answer reply, id identity.Identity, key pki.Certificate) (Admission, error) {
	w := answer.Welcome
	private, err := pki.KeyPEM(key.Key)
	if err != nil {
		return Admission{}, err
	}
	cache := membership.NewCache(w.Name, key, membership.List{})
	if err := cache.Apply(*answer.Update); err != nil {
		return Admission{}, err
	}
	list := cache.View().List
	self := list.Members[w.Name]
	if self == nil {
		return Admission{}, errors.New("this node was removed as it joined")
	}
	id.Name = w.Name
	id.Index = self.Index
	id.Step = self.Step
	id.Credential = slices.Concat(w.Certificate, private)
	id.Trust = w.Trust
	id.Owner = w.Owner
	id.Cluster = w.Cluster
	return Admission{Identity: &id, MemberList: list, Settings: *answer.Settings}, nil
}
