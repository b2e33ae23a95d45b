package membership

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/node/identity"
)

// A Member is a node that the cluster has admitted.
type Member struct {
	Name      string `json:"name"`
	MachineID string `json:"machineID"`
	// Key is the node's public key, in PKIX DER.
	Key   []byte   `json:"key"`
	Roles []string `json:"roles"`
	// Group is the group of the configuration that its token named.
	Group string `json:"group,omitempty"`
	// Platform is the one that it joined with. [View.SiteOf] also knows that of other members.
	Platform config.Platform `json:"platform,omitempty"`
	// Index says which part of each pod range is the node's.
	Index int `json:"slot"`
	// EtcdID is its member ID in etcd, or "" if it is not in etcd. It gets a new one each time that it joins etcd.
	EtcdID string `json:"seat,omitempty"`
	// Voter is false while it is only a learner in etcd.
	Voter bool `json:"voter,omitempty"`
	// Step is the last [Rotation.Step] that it has taken, and after which it worked.
	Step int64 `json:"step,omitempty"`
	// Registered says that it was seen to have a Node. That is only looked for in a disposable group.
	Registered bool `json:"registered,omitempty"`
	// Leaving says that it is being removed, which cannot be taken back. Such a member has no roles.
	Leaving bool `json:"leaving,omitempty"`
}

// Has reports whether the member has been given a role. It may not perform that role yet.
func (m *Member) Has(role string) bool { return slices.Contains(m.Roles, role) }

// InEtcd reports whether the member runs etcd. Only such members are asked about the cluster, and believed.
func (m *Member) InEtcd() bool { return m.EtcdID != "" }

// Accepted reports whether other nodes talk to the member. It is false for nil. A member that is leaving stays accepted
// while etcd still counts on it.
func (m *Member) Accepted() bool { return m != nil && (!m.Leaving || m.InEtcd()) }

// RunsControlPlane reports whether the member is to run the control plane.
func (m *Member) RunsControlPlane() bool { return m.Voter && m.Has(config.Controller) }

// KeyID returns a short name for the member's key.
func (m *Member) KeyID() string { return fmt.Sprintf("%.16x", sha256.Sum256(m.Key)) }

// leaving returns a copy of the member that is being removed.
func (m *Member) leaving() *Member {
	left := *m
	left.Roles, left.Leaving = nil, true
	return &left
}

// matchingEtcd returns a copy of the member that agrees with its entry in etcd's own list. Nil means that it has none.
func (m *Member) matchingEtcd(peer *etcdserverpb.Member) *Member {
	next := *m
	next.Voter = peer != nil && !peer.IsLearner
	switch {
	case peer == nil:
		next.EtcdID = ""
	case m.EtcdID != identity.BootstrapEtcdID: // The first node keeps the ID that it had before etcd first ran.
		next.EtcdID = fmt.Sprintf("%x", peer.ID)
	}
	return &next
}
