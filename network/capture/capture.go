// Package capture writes a link's packets as a pcap file.
package capture

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"
)

const (
	snapLength = 1 << 18
	// pcap's numbers for what a packet begins with.
	beginsWithEthernet, beginsWithIP = 1, 101
	ethernetHeader                   = 14
)

// A Filter picks packets. What is zero picks all.
type Filter struct {
	Host netip.Addr
	// Port is of TCP or UDP. NotPort is for the connection that carries the capture.
	Port, NotPort uint16
}

// takes is given an IP packet, or nothing for another kind.
func (f Filter) takes(ip []byte) bool {
	var from, to netip.Addr
	var protocol byte
	var rest []byte
	switch {
	case len(ip) >= 20 && ip[0]>>4 == 4:
		from, to, protocol = netip.AddrFrom4([4]byte(ip[12:])), netip.AddrFrom4([4]byte(ip[16:])), ip[9]
		if firstFragment := binary.BigEndian.Uint16(ip[6:])&0x1fff == 0; firstFragment {
			rest = ip[min(4*int(ip[0]&15), len(ip)):]
		}
	case len(ip) >= 40 && ip[0]>>4 == 6:
		from, to, protocol, rest = netip.AddrFrom16(
			[16]byte(ip[8:]),
		), netip.AddrFrom16(
			[16]byte(ip[24:]),
		), ip[6], ip[40:]
	}
	has := func(port uint16) bool {
		return (protocol == unix.IPPROTO_TCP || protocol == unix.IPPROTO_UDP) && len(rest) >= 4 &&
			(binary.BigEndian.Uint16(rest) == port || binary.BigEndian.Uint16(rest[2:]) == port)
	}
	return (!f.Host.IsValid() || f.Host == from || f.Host == to) && (f.Port == 0 || has(f.Port)) &&
		(f.NotPort == 0 || !has(f.NotPort))
}

func payload(frame []byte) []byte {
	for at := ethernetHeader; len(frame) >= at; at += 4 {
		switch binary.BigEndian.Uint16(frame[at-2:]) {
		case unix.ETH_P_IP, unix.ETH_P_IPV6:
			return frame[at:]
		case unix.ETH_P_8021Q:
		default:
			return nil
		}
	}
	return nil
}

// Run writes each packet in one call, until ctx ends or, unless count is 0, there have been so many.
func Run(ctx context.Context, link *net.Interface, filter Filter, count int, out io.Writer) error {
	conn, err := packet.Listen(link, packet.Raw, unix.ETH_P_ALL, nil)
	if err != nil {
		return fmt.Errorf("listen on %s: %w", link.Name, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	kind := uint32(beginsWithEthernet)
	if len(link.HardwareAddr) == 0 && link.Flags&net.FlagLoopback == 0 { // a tunnel
		kind = beginsWithIP
	}
	write := func(data []byte, header ...uint32) error {
		record, err1 := binary.Append(nil, binary.LittleEndian, header)
		_, err2 := out.Write(append(record, data...))
		return errors.Join(err1, err2)
	}
	const magic, version = 0xa1b2c3d4, 4<<16 | 2
	err = write(nil, magic, version, 0, 0, snapLength, kind)
	for buf, written := make([]byte, snapLength), 0; err == nil && (count == 0 || written < count); {
		var n int
		if n, _, err = conn.ReadFrom(buf); err != nil {
			break
		}
		ip, now := buf[:n], time.Now()
		if kind == beginsWithEthernet {
			ip = payload(ip)
		}
		if filter.takes(ip) {
			err = write(buf[:n], uint32(now.Unix()), uint32(now.Nanosecond()/1000), uint32(n), uint32(n))
			written++
		}
	}
	if ctx.Err() != nil {
		return nil // that is how a capture ends
	}
	return err
}
