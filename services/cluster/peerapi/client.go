package peerapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// maxLeads is how many addresses can wait to be tried.
const maxLeads = 32

// A Node is this node, as it calls others.
type Node struct {
	Identity    *identity.Identity
	MemberCache *membership.Cache
	// Port is where peers listen.
	Port uint16

	bootID string
	key    pki.Certificate
	trust  atomic.Pointer[pki.CA]
	seated atomic.Pointer[seatedCertificate]
	leads  chan netip.Addr
}

// NewNode returns the node for one boot.
func NewNode(id *identity.Identity, book *membership.Cache, bootID string) (*Node, error) {
	key, err := pki.ParseCertificate(id.Credential)
	if err != nil {
		return nil, err
	}
	n := &Node{
		Identity:    id,
		MemberCache: book,
		Port:        layout.PeerPort,
		bootID:      bootID,
		key:         key,
		leads:       make(chan netip.Addr, maxLeads),
	}
	return n, n.Trust(id)
}

// Locate has the node look for a controller at an address.
func (n *Node) Locate(address netip.Addr) {
	select {
	case n.leads <- address:
	default:
	}
}

// believe reports whether a certificate is a controller's.
func (n *Node) believe(c *x509.Certificate) error {
	v := n.MemberCache.View()
	m := v.Accepts(c.Subject.CommonName, c.RawSubjectPublicKeyInfo)
	if m != nil && m.InEtcd() {
		return nil
	}
	// All the controllers that this node knew may have been replaced while it was off.
	orphaned := !slices.ContainsFunc(
		v.Where((*membership.Member).InEtcd),
		func(m *membership.Member) bool { return v.Presence[m.Name].Quorate },
	)
	revision, err := n.revisionOf(c)
	if err == nil && !orphaned && revision <= v.Revision {
		return errNoController
	}
	return err
}

var errNoController = errors.New("that node is not a controller of this cluster")

// revisionOf returns that of a controller's roster, or why the certificate is no controller's.
func (n *Node) revisionOf(c *x509.Certificate) (revision int64, err error) {
	if !slices.Contains(c.Subject.Organization, controllerGroup) {
		return 0, errNoController
	}
	for _, group := range c.Subject.Organization {
		if number, ok := strings.CutPrefix(group, revisionGroup); ok {
			revision, _ = strconv.ParseInt(number, 10, 64)
		}
	}
	return revision, n.trust.Load().Vouch(c)
}

// Running returns those controllers of a roster, but for this node, that answer at their addresses.
func (n *Node) Running(ctx context.Context, r membership.List) (names []string) {
	ctx, hangUp := context.WithTimeout(ctx, 5*time.Second*time.Duration(n.Identity.Cluster.Slowdown))
	defer hangUp()
	others := r.Where(func(m *membership.Member) bool {
		return m.InEtcd() && r.Records[m.Name] != nil && !bytes.Equal(m.Key, n.key.Certificate.RawSubjectPublicKeyInfo)
	})
	names = make([]string, len(others))
	var calls sync.WaitGroup
	for i, m := range others {
		calls.Go(func() {
			if l, err := n.dial(
				ctx,
				r.Records[m.Name].Address,
				n.key.TLS(),
			); err == nil &&
				bytes.Equal(m.Key, l.peer().RawSubjectPublicKeyInfo) {
				names[i] = m.Name
			}
		})
	}
	calls.Wait()
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// dial connects from the node's own address, since that is what its certificates are made out to.
func (n *Node) dial(ctx context.Context, to netip.Addr, own tls.Certificate) (line, error) {
	var from netip.Addr
	if record := n.MemberCache.View().Records[n.Identity.Name]; record != nil {
		from = record.Address
	}
	return dial(ctx, from, netip.AddrPortFrom(to, n.Port).String(), own, n.Identity.Cluster.Slowdown)
}

// open makes a call to a controller: the one with key, or with none, any. The line stays open until ctx ends.
func (n *Node) open(ctx context.Context, address netip.Addr, key []byte, r request) (line, reply, error) {
	l, err := n.dial(ctx, address, n.key.TLS())
	if err != nil {
		return l, reply{}, err
	}
	if key != nil && !bytes.Equal(key, l.peer().RawSubjectPublicKeyInfo) {
		return l, reply{}, errors.New("another machine has its address")
	}
	if err := n.believe(l.peer()); err != nil {
		return l, reply{}, err
	}
	v := n.MemberCache.View()
	name := l.peer().Subject.CommonName
	if _, heard := v.Presence[name]; key == nil && (heard || name == v.Self) &&
		v.Accepts(name, l.peer().RawSubjectPublicKeyInfo) != nil {
		return l, reply{}, errors.New("that controller is in touch already") // and this may be its clone
	}
	r.Name, r.BootID, r.Revision = v.Self, n.bootID, v.Revision
	if r.Call == callFollow {
		r.Revocations = v.Keys.Revocations
	}
	answer, err := l.call(r)
	n.MemberCache.Heed(err)
	return l, answer, err
}

// ErrNoneInTouch is the error of a call for which there is no controller to ask.
var ErrNoneInTouch = errors.New("no controller is in touch")

// ask makes a call to the first controller that is in touch and answers.
func (n *Node) ask(ctx context.Context, r request, complete func(reply) bool) (reply, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	v := n.MemberCache.View()
	controllers := v.Where(func(m *membership.Member) bool {
		_, heard := v.Presence[m.Name]
		return heard && m.Name != v.Self && v.Records[m.Name] != nil
	})
	rand.Shuffle(len(controllers), func(i, j int) { controllers[i], controllers[j] = controllers[j], controllers[i] })
	var causes []string
	for _, m := range controllers {
		_, answer, err := n.open(ctx, v.Records[m.Name].Address, m.Key, r)
		if err == nil && complete(answer) {
			return answer, nil
		}
		causes = append(causes, fmt.Sprintf("ask %s for %s: %v", m.Name, r.Call, err))
	}
	if slices.Sort(causes); len(causes) == 0 {
		return reply{}, ErrNoneInTouch
	}
	return reply{}, errors.New(strings.Join(causes, "; "))
}

// Secrets fetches what a controller needs.
func (n *Node) Secrets(ctx context.Context) (*pki.Secrets, error) {
	answer, err := n.ask(ctx, request{Call: callSecrets}, func(r reply) bool { return r.Secrets != nil })
	return answer.Secrets, err
}

// Credentials has a controller sign the node's keys for Kubernetes.
func (n *Node) Credentials(ctx context.Context, keys kubecerts.Keys) (*kubecerts.Grant, error) {
	answer, err := n.ask(
		ctx,
		request{Call: callCredentials, Keys: keys},
		func(r reply) bool { return r.Credentials != nil },
	)
	return answer.Credentials, err
}

// Settings fetches the node's part of the configuration.
func (n *Node) Settings(ctx context.Context, r nodeconfig.Report) (*nodeconfig.Assignment, error) {
	answer, err := n.ask(ctx, request{Call: callSettings, Report: r}, func(r reply) bool { return r.Settings != nil })
	return answer.Settings, err
}
