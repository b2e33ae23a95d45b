// Package ranges is arithmetic on ranges of addresses.
package ranges

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
)

// A machine's part of a range is a /24, or a /64.
const partBits4, partBits6 = 24, 64

// Parse reads ranges that have been checked.
func Parse(texts []string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

// Strings returns each address or range as text.
func Strings[T interface{ String() string }](all []T) (texts []string) {
	for _, item := range all {
		texts = append(texts, item.String())
	}
	return texts
}

// Capacity returns how many parts there are in each of the ranges.
func Capacity(all []netip.Prefix) int {
	bits := 16
	for _, p := range all {
		if p.Addr().Is4() {
			bits = min(bits, partBits4-p.Bits())
		} else {
			bits = min(bits, partBits6-p.Bits())
		}
	}
	return 1 << bits
}

// Parts returns the part with the given number of each range.
func Parts(all []netip.Prefix, number int) (parts []netip.Prefix) {
	for _, p := range all {
		raw, bits := p.Addr().AsSlice(), partBits6
		if p.Addr().Is4() {
			binary.BigEndian.PutUint32(raw, binary.BigEndian.Uint32(raw)+uint32(number)<<(32-partBits4))
			bits = partBits4
		} else {
			binary.BigEndian.PutUint64(raw, binary.BigEndian.Uint64(raw)+uint64(number))
		}
		address, _ := netip.AddrFromSlice(raw)
		parts = append(parts, netip.PrefixFrom(address, bits))
	}
	return parts
}

// Gateway returns a range's first usable address.
func Gateway(p netip.Prefix) netip.Addr { return p.Addr().Next() }

// Contain reports whether any of the ranges holds the address.
func Contain(all []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(all, func(p netip.Prefix) bool { return p.Contains(address) })
}

// Single returns the range that holds only the address.
func Single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

// ToIPNet converts a range, keeping its host bits.
func ToIPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// FromIPNet is the inverse of [ToIPNet]. Nil is all of IPv4.
func FromIPNet(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(FromIP(n.IP), bits)
}

// FromIP converts an address.
func FromIP(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}
