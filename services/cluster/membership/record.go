package membership

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/netip"

	"github.com/keelson-os/keelson/base/pki"
)

// An Endpoint is where a member can be reached.
type Endpoint struct {
	Address netip.Addr `json:"address"`
	// LinkLocal is the IPv6 address on the same link, if there is one.
	LinkLocal netip.Addr `json:"linkLocal,omitzero"`
	// IPv6 is the machine's own address in a dual-stack cluster, if it has one.
	IPv6 netip.Addr `json:"ipv6,omitzero"`
	// WireGuard is a public key.
	WireGuard [32]byte `json:"wireGuard"`
}

// A Record is a member's signed statement of its endpoint. The one with the highest number is the newest.
type Record struct {
	Name   string `json:"name"`
	Number uint64 `json:"number"`
	Endpoint
	Signature     []byte `json:"signature"`
	IPv6Signature []byte `json:"ipv6Signature,omitempty"`
}

// digest returns what is signed. Every release must compute the same.
func (r *Record) digest() []byte {
	text := fmt.Appendf(nil, "keelson record 1\n%q %d %s %s %x", r.Name, r.Number, r.Address, r.LinkLocal, r.WireGuard)
	sum := sha256.Sum256(text)
	return sum[:]
}

func signRecord(key *ecdsa.PrivateKey, name string, number uint64, endpoint Endpoint) *Record {
	r := &Record{Name: name, Number: number, Endpoint: endpoint}
	// Signing fails only for a key that could not have been parsed.
	r.Signature, _ = ecdsa.SignASN1(rand.Reader, key, r.digest())
	if r.IPv6.IsValid() {
		r.IPv6Signature, _ = ecdsa.SignASN1(rand.Reader, key, r.digestIPv6())
	}
	return r
}

// validFor reports whether a member has signed the record, and its addresses are usable.
func (r *Record) validFor(m *Member) bool {
	if !r.Address.Is4() || r.Address.IsUnspecified() {
		return false
	}
	if r.LinkLocal.IsValid() && (!r.LinkLocal.IsLinkLocalUnicast() || r.LinkLocal.Zone() != "") {
		return false
	}
	key, err := pki.ParsePublicKey(m.Key)
	return err == nil && ecdsa.VerifyASN1(key, r.digest(), r.Signature) && r.validIPv6(key)
}
