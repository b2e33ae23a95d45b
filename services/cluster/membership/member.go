package membership

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/pki"
)

// A Member is a node that the cluster has taken in.
type Member struct {
	Name      string `json:"name"`
	MachineID string `json:"machineID"`
	// Key is public, in PKIX DER.
	Key   []byte   `json:"key"`
	Roles []string `json:"roles"`
	// Group is from its token.
	Group string `json:"group,omitempty"`
	// Index numbers its part of the pod ranges.
	Index int `json:"slot"`
	// EtcdID names its place in etcd, if it has one. Each time that it is given one, the name is new.
	EtcdID string `json:"seat,omitempty"`
	Voter  bool   `json:"voter,omitempty"`
	// Step is the last [Rotation.Step] that it has taken, and worked after.
	Step int64 `json:"step,omitempty"`
	// Leaving is never taken back. Such a member has no roles.
	Leaving bool `json:"leaving,omitempty"`
}

// Has reports whether the member is to have a role.
func (m *Member) Has(role string) bool { return slices.Contains(m.Roles, role) }

// InEtcd reports whether the member runs etcd. Only those are asked, and believed, about the cluster.
func (m *Member) InEtcd() bool { return m.EtcdID != "" }

// Accepted is false for nil. A member that is leaving stays accepted while etcd still counts on it.
func (m *Member) Accepted() bool { return m != nil && (!m.Leaving || m.InEtcd()) }

// Controls reports whether the member is to run the control plane now.
func (m *Member) Controls() bool { return m.Voter && m.Has(config.Controller) }

func (m *Member) leaving() *Member {
	left := *m
	left.Roles, left.Leaving = nil, true
	return &left
}

// KeyID is a short name for the member's key.
func (m *Member) KeyID() string { return fmt.Sprintf("%.16x", sha256.Sum256(m.Key)) }

// A Place is where a member can be reached.
type Place struct {
	Address netip.Addr `json:"address"`
	// LinkLocal is the IPv6 address on the same link, if there is one.
	LinkLocal netip.Addr `json:"linkLocal,omitzero"`
	// WireGuard is a public key.
	WireGuard [32]byte `json:"wireGuard"`
}

// A Record is a member's word on its place. The highest number is the newest.
type Record struct {
	Name   string `json:"name"`
	Number uint64 `json:"number"`
	Place
	Signature []byte `json:"signature"`
}

func (r *Record) digest() []byte {
	sum := sha256.Sum256(
		fmt.Appendf(nil, "keelson record 1\n%q %d %s %s %x", r.Name, r.Number, r.Address, r.LinkLocal, r.WireGuard),
	)
	return sum[:]
}

func sign(key *ecdsa.PrivateKey, name string, number uint64, place Place) *Record {
	r := &Record{Name: name, Number: number, Place: place}
	r.Signature, _ = ecdsa.SignASN1(
		rand.Reader,
		key,
		r.digest(),
	) // it fails only for a key that could not have been parsed
	return r
}

// holds reports whether m signed the record, and its addresses are usable.
func (r *Record) holds(m *Member) bool {
	key, err := pki.ParsePublicKey(m.Key)
	usable := r.Address.Is4() && !r.Address.IsUnspecified() &&
		(!r.LinkLocal.IsValid() || r.LinkLocal.IsLinkLocalUnicast() && r.LinkLocal.Zone() == "")
	return err == nil && usable && ecdsa.VerifyASN1(key, r.digest(), r.Signature)
}
