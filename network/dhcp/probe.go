package dhcp

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// probe follows RFC 5227, section 2.1.1: three probes, one to two seconds apart, and two more seconds of listening.
// If the address is free, it announces it.
func (w linkWire) probe(ctx context.Context, address netip.Addr, inUse bool) (net.HardwareAddr, error) {
	link, err := net.InterfaceByIndex(int(w))
	if err != nil {
		return nil, err
	}
	own, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	conn, err := listen(link, unix.ETH_P_ARP, notForOthers())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	var other net.HardwareAddr
	isConflict := func(data []byte) bool {
		var p arp.Packet
		if p.UnmarshalBinary(data) == nil && claims(p, address, inUse) && !isOwn(own, p.SenderHardwareAddr) {
			other = p.SenderHardwareAddr
		}
		return other != nil
	}
	for _, wait := range []time.Duration{
		time.Second + rand.N(time.Second), time.Second + rand.N(time.Second), 2 * time.Second,
	} {
		if err := askWhoHas(conn, link, netip.IPv4Unspecified(), address); err != nil {
			return nil, err
		}
		if err := readFor(conn, wait, isConflict); err != nil {
			return nil, err
		}
		if other != nil {
			return other, nil
		}
	}
	return nil, askWhoHas(conn, link, address, address)
}

// claims reports whether the packet's sender has the address, or is probing for it too. A probe for an address that is
// in use is no conflict (RFC 5227, section 2.4): the kernel answers it, and some switches send one every 30 seconds.
func claims(p arp.Packet, address netip.Addr, inUse bool) bool {
	isProbe := p.Operation == arp.OperationRequest && p.SenderIP.IsUnspecified()
	return p.SenderIP == address || !inUse && isProbe && p.TargetIP == address
}

// isOwn knows all of the machine's links, since each one on the same LAN answers for the others' addresses.
func isOwn(links []net.Interface, sender net.HardwareAddr) bool {
	return slices.ContainsFunc(links, func(link net.Interface) bool { return bytes.Equal(link.HardwareAddr, sender) })
}

func askWhoHas(conn *packet.Conn, link *net.Interface, from, address netip.Addr) error {
	unknown := make(net.HardwareAddr, len(link.HardwareAddr))
	request, err := arp.NewPacket(arp.OperationRequest, link.HardwareAddr, from, unknown, address)
	if err != nil {
		return err
	}
	data, err := request.MarshalBinary()
	if err != nil {
		return err
	}
	broadcast := bytes.Repeat([]byte{0xff}, len(link.HardwareAddr))
	if _, err := conn.WriteTo(data, &packet.Addr{HardwareAddr: broadcast}); err != nil {
		return fmt.Errorf("send an ARP request: %w", err)
	}
	return nil
}

// notForOthers drops what the kernel takes to be for another host. That includes VLANs which the machine is not in.
func notForOthers() []bpf.Instruction {
	return []bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtType},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.PACKET_OTHERHOST, SkipTrue: 1},
		bpf.RetConstant{Val: maxPacket},
		bpf.RetConstant{Val: 0},
	}
}
