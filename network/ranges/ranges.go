// Package ranges does arithmetic on ranges of addresses, and converts between the types of net and net/netip.
package ranges

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
)

// Each machine gets a part of the cluster's pod range: a /24 of IPv4, and a /64 of IPv6.
const partBits4, partBits6 = 24, 64

// Parse reads ranges that have been validated. It panics on one that is malformed.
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

// Capacity returns how many machines can have a part of every range. It is at most 65536.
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

// Parts returns one machine's part of each range. Machines are numbered from 0.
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

// ToIPNet converts a range to package net's type, keeping its host bits.
func ToIPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// FromIPNet is the inverse of [ToIPNet]. It takes nil for all of IPv4, as netlink does in a default route.
func FromIPNet(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(FromIP(n.IP), bits)
}

// FromIP converts an address from package net's type. The result is invalid for nil.
func FromIP(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}
