package membership

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
)

// digestIPv6 returns what a record's second signature is for. The first release passes a record on without its IPv6
// address, so the first signature cannot cover that.
func (r *Record) digestIPv6() []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "keelson record's IPv6 1\n%x %s", r.digest(), r.IPv6))
	return sum[:]
}

func (r *Record) validIPv6(key *ecdsa.PublicKey) bool {
	return !r.IPv6.IsValid() || ecdsa.VerifyASN1(key, r.digestIPv6(), r.IPv6Signature)
}

// completes reports whether other is this record, as the first release has passed it on.
func (r *Record) completes(other *Record) bool {
	if r == nil || other == nil || !r.IPv6.IsValid() {
		return false
	}
	rest := r.Endpoint
	rest.IPv6 = netip.Addr{}
	return r.Number == other.Number && rest == other.Endpoint
}

// ipv6Holders returns the member that has each announced address, among some that have records. An address that several
// announce is nobody's, unless only one of them is a controller.
func (l List) ipv6Holders(members []*Member) map[netip.Addr]*Member {
	claims := map[netip.Addr][]*Member{}
	for _, m := range members {
		if address := l.Records[m.Name].IPv6; address.IsValid() {
			claims[address] = append(claims[address], m)
		}
	}
	holders := map[netip.Addr]*Member{}
	for address, rivals := range claims {
		if len(rivals) > 1 {
			rivals = slices.DeleteFunc(rivals, func(m *Member) bool { return !m.InEtcd() })
		}
		if len(rivals) == 1 {
			holders[address] = rivals[0]
		}
	}
	return holders
}
