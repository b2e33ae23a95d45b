package capture

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// A Filter picks packets. A field that is zero lets every packet through.
type Filter struct {
	// Host is the source or the destination.
	Host netip.Addr
	// Port is the source or the destination port, of TCP or UDP.
	Port uint16
	// NotPort leaves out the connection that carries the capture itself.
	NotPort uint16
}

// matches takes an IP packet, or nil for a packet of another kind.
func (f Filter) matches(ip []byte) bool {
	p := parseIP(ip)
	switch {
	case f.Host.IsValid() && f.Host != p.from && f.Host != p.to:
		return false
	case f.Port != 0 && !p.hasPort(f.Port):
		return false
	case f.NotPort != 0 && p.hasPort(f.NotPort):
		return false
	}
	return true
}

// An ipPacket is what a filter looks at.
type ipPacket struct {
	from, to netip.Addr
	protocol byte
	// transport begins with the header of that protocol. Only a packet's first fragment has it.
	transport []byte
}

// parseIP returns the zero packet for anything that is neither IPv4 nor IPv6.
func parseIP(ip []byte) ipPacket {
	const minIPv4Header, ipv6Header = 20, 40
	switch {
	case len(ip) >= minIPv4Header && ip[0]>>4 == 4:
		p := ipPacket{from: netip.AddrFrom4([4]byte(ip[12:])), to: netip.AddrFrom4([4]byte(ip[16:])), protocol: ip[9]}
		headerSize := 4 * int(ip[0]&0x0f)
		fragmentOffset := binary.BigEndian.Uint16(ip[6:]) & 0x1fff
		if fragmentOffset == 0 {
			p.transport = ip[min(headerSize, len(ip)):]
		}
		return p
	case len(ip) >= ipv6Header && ip[0]>>4 == 6:
		return ipPacket{
			from:      netip.AddrFrom16([16]byte(ip[8:])),
			to:        netip.AddrFrom16([16]byte(ip[24:])),
			protocol:  ip[6],
			transport: ip[ipv6Header:],
		}
	}
	return ipPacket{}
}

func (p ipPacket) hasPort(port uint16) bool {
	if (p.protocol != unix.IPPROTO_TCP && p.protocol != unix.IPPROTO_UDP) || len(p.transport) < 4 {
		return false
	}
	return binary.BigEndian.Uint16(p.transport) == port || binary.BigEndian.Uint16(p.transport[2:]) == port
}

// ipPacketIn returns the IP packet in an Ethernet frame, behind any VLAN tags, or nil if the frame holds none.
func ipPacketIn(frame []byte) []byte {
	const ethernetHeader, vlanTag = 14, 4
	for start := ethernetHeader; start <= len(frame); start += vlanTag {
		etherType := binary.BigEndian.Uint16(frame[start-2:])
		if etherType == unix.ETH_P_IP || etherType == unix.ETH_P_IPV6 {
			return frame[start:]
		}
		if etherType != unix.ETH_P_8021Q {
			return nil
		}
	}
	return nil
}
