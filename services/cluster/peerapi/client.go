package peerapi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

const (
	// maxHints is how many addresses from [Node.Locate] can wait to be tried.
	maxHints = 32
	// probeTimeout limits [Node.Running]. It is multiplied by the slowdown.
	probeTimeout = 5 * time.Second
)

// A Node makes this node's calls to other nodes.
type Node struct {
	Identity    *identity.Identity
	MemberCache *membership.Cache
	// Port is where other nodes listen.
	Port uint16
	// Release is what this node runs.
	Release release.Release

	bootID string
	key    pki.Certificate
	// trust has the node CAs, which a rotation replaces.
	trust atomic.Pointer[pki.CA]
	// hints are addresses at which there may be a controller.
	hints chan netip.Addr
}

// NewNode returns the node for one boot.
func NewNode(id *identity.Identity, cache *membership.Cache, bootID string) (*Node, error) {
	key, err := pki.ParseCertificate(id.Credential)
	if err != nil {
		return nil, err
	}
	n := &Node{
		Identity:    id,
		MemberCache: cache,
		Port:        layout.PeerPort,
		bootID:      bootID,
		key:         key,
		hints:       make(chan netip.Addr, maxHints),
	}
	if err := n.Trust(id); err != nil {
		return nil, err
	}
	return n, nil
}

// Locate makes the node look for a controller at an address. It never waits, and drops the address if many are queued.
func (n *Node) Locate(address netip.Addr) {
	select {
	case n.hints <- address:
	default:
	}
}

// Running returns the names of a list's controllers that answer at their addresses, other than this node.
func (n *Node) Running(ctx context.Context, list membership.List) []string {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout*time.Duration(n.Identity.Cluster.Slowdown))
	defer cancel()
	ownKey := n.key.Certificate.RawSubjectPublicKeyInfo
	others := list.Where(func(m *membership.Member) bool {
		return m.InEtcd() && list.Records[m.Name] != nil && !bytes.Equal(m.Key, ownKey)
	})
	names := make([]string, len(others))
	var probes sync.WaitGroup
	for i, m := range others {
		probes.Go(func() {
			c, err := n.dial(ctx, list.Records[m.Name].Address, n.key.TLS())
			if err == nil && bytes.Equal(m.Key, c.peerKey()) {
				names[i] = m.Name
			}
		})
	}
	probes.Wait()
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// dial connects from the node's own address, since that is the one in its certificates for Kubernetes.
func (n *Node) dial(ctx context.Context, to netip.Addr, own tls.Certificate) (conn, error) {
	var from netip.Addr
	if record := n.MemberCache.View().Records[n.Identity.Name]; record != nil {
		from = record.Address
	}
	return dial(ctx, from, netip.AddrPortFrom(to, n.Port).String(), own, n.Identity.Cluster.Slowdown)
}

// open makes a call to the controller at an address, which must have key unless that is nil. The connection stays open
// until ctx ends, even after an error.
func (n *Node) open(ctx context.Context, address netip.Addr, key []byte, r request) (conn, reply, error) {
	c, err := n.dial(ctx, address, n.key.TLS())
	if err != nil {
		return conn{}, reply{}, err
	}
	if key != nil && !bytes.Equal(key, c.peerKey()) {
		return conn{}, reply{}, errors.New("another machine has its address")
	}
	if err := n.checkController(c.peer()); err != nil {
		return conn{}, reply{}, err
	}
	v := n.MemberCache.View()
	name := c.peer().Subject.CommonName
	_, followed := v.Presence[name]
	if key == nil && (followed || name == v.Self) && v.Accepts(name, c.peerKey()) != nil {
		return conn{}, reply{}, errors.New("that controller is connected already") // So this may be its clone.
	}
	r.Name, r.BootID, r.Revision = v.Self, n.bootID, v.Revision
	if r.Call == callFollow {
		r.Revocations, r.Release, r.Site = v.Keys.Revocations, n.Release, v.SiteOf(v.Self)
	}
	answer, err := c.call(r)
	n.MemberCache.NoteRefusal(err)
	return c, answer, err
}

// ErrNoneReachable is the error of a call for which there is no controller to ask.
var ErrNoneReachable = reason.ControllersUnreachable.New("no controller is reachable")

// followedControllers returns the other controllers to which this node is connected.
func followedControllers(v membership.View) []*membership.Member {
	return v.Where(func(m *membership.Member) bool {
		_, followed := v.Presence[m.Name]
		return followed && m.Name != v.Self && v.Records[m.Name] != nil
	})
}

// ask tries the connected controllers in random order, and returns the first reply that is complete.
func (n *Node) ask(ctx context.Context, r request, complete func(reply) bool) (reply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	v := n.MemberCache.View()
	controllers := followedControllers(v)
	if len(controllers) == 0 {
		return reply{}, ErrNoneReachable
	}
	failures := make([]error, len(controllers)) // In the order of their names, so that the text is the same each time.
	for _, i := range rand.Perm(len(controllers)) {
		m := controllers[i]
		_, answer, err := n.open(ctx, v.Records[m.Name].Address, m.Key, r)
		if err == nil && complete(answer) {
			return answer, nil
		}
		failures[i] = fmt.Errorf("ask %s for %s: %w", m.Name, r.Call, cmp.Or(err, errIncomplete))
	}
	return reply{}, joinFailures(failures)
}

// Secrets fetches the cluster key and the CAs, which a member of etcd needs.
func (n *Node) Secrets(ctx context.Context) (*pki.Secrets, error) {
	answer, err := n.ask(ctx, request{Call: callSecrets}, func(r reply) bool { return r.Secrets != nil })
	return answer.Secrets, err
}

// Credentials has a controller sign the node's keys for Kubernetes.
func (n *Node) Credentials(ctx context.Context, keys kubecerts.Keys) (*kubecerts.Grant, error) {
	complete := func(r reply) bool { return r.Credentials != nil }
	answer, err := n.ask(ctx, request{Call: callCredentials, Keys: keys}, complete)
	return answer.Credentials, err
}

// Settings reports how far the node has come with the configuration, and fetches its part of that.
func (n *Node) Settings(ctx context.Context, report nodeconfig.Report) (*nodeconfig.Assignment, error) {
	complete := func(r reply) bool { return r.Settings != nil }
	answer, err := n.ask(ctx, request{Call: callSettings, Report: report}, complete)
	return answer.Settings, err
}
