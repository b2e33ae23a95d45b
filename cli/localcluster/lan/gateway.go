package lan

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"
)

const nic = 1

func fullAddress(addr netip.Addr, port uint16) tcpip.FullAddress {
	return tcpip.FullAddress{NIC: nic, Addr: tcpip.AddrFromSlice(addr.AsSlice()), Port: port}
}

func (l *LAN) startGateway(ctx context.Context) error {
	l.stack = stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	context.AfterFunc(ctx, l.stack.Close)
	l.stack.SetTransportProtocolHandler(
		tcp.ProtocolNumber,
		tcp.NewForwarder(l.stack, 0, maxDials, func(r *tcp.ForwarderRequest) { l.relayTCP(ctx, r) }).HandlePacket,
	)
	l.stack.SetTransportProtocolHandler(
		udp.ProtocolNumber,
		udp.NewForwarder(l.stack, func(r *udp.ForwarderRequest) { l.relayUDP(ctx, r) }).HandlePacket,
	)
	link := channel.New(queueLength, mtu+header.EthernetMinimumSize, tcpip.LinkAddress(Gateway.MAC()))
	own := tcpip.AddressWithPrefix{Address: fullAddress(Gateway.Addr(), 0).Addr, PrefixLen: subnet().Bits()}
	if err := cmp.Or(
		l.stack.CreateNIC(nic, ethernet.New(link)),
		l.stack.AddProtocolAddress(
			nic,
			tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: own},
			stack.AddressProperties{},
		),
		// The gateway ends connections in the name of every outside address.
		l.stack.SetPromiscuousMode(nic, true),
		l.stack.SetSpoofing(nic, true),
	); err != nil {
		return fmt.Errorf("set up the gateway: %s", err)
	}
	l.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}})
	go func() {
		_ = l.Plug(
			ctx,
			stackCard{link, func(frame header.Ethernet) bool { l.heedAnnouncement(frame); return forGateway(frame) }},
		)
	}() // it ends only with ctx
	return nil
}

// stackCard joins a stack to the switch.
type stackCard struct {
	link  *channel.Endpoint
	takes func(header.Ethernet) bool
}

func (c stackCard) Close() error { c.link.Close(); return nil }

func (c stackCard) Read(frame []byte) (int, error) {
	packet := c.link.ReadContext(context.Background())
	if packet == nil {
		return 0, io.EOF
	}
	defer packet.DecRef()
	return copy(frame, slices.Concat(packet.AsSlices()...)), nil
}

func (c stackCard) Write(frame []byte) (int, error) {
	if c.takes(frame) {
		packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame)})
		defer packet.DecRef()
		c.link.InjectInbound(0, packet)
	}
	return len(frame), nil
}

// heedAnnouncement follows an address that has moved to another card, as hosts do and the stack does not.
func (l *LAN) heedAnnouncement(frame header.Ethernet) {
	a := header.ARP(frame[header.EthernetMinimumSize:])
	if frame.Type() == arp.ProtocolNumber && a.IsValid() &&
		slices.Equal(a.ProtocolAddressSender(), a.ProtocolAddressTarget()) {
		l.stack.AddStaticNeighbor(
			nic,
			ipv4.ProtocolNumber,
			tcpip.AddrFromSlice(a.ProtocolAddressSender()),
			tcpip.LinkAddress(a.HardwareAddressSender()),
		)
	}
}

// forGateway keeps the stack, which takes every address for its own, from
// answering ARP for other hosts and pings for the whole world.
func forGateway(frame header.Ethernet) bool {
	own := Gateway.Addr().AsSlice()
	if to := frame.DestinationAddress(); to != tcpip.LinkAddress(Gateway.MAC()) &&
		to != header.EthernetBroadcastAddress {
		return false
	}
	switch payload := frame[header.EthernetMinimumSize:]; frame.Type() {
	case arp.ProtocolNumber:
		a := header.ARP(payload)
		return a.IsValid() && (a.Op() == header.ARPReply || slices.Equal(a.ProtocolAddressTarget(), own))
	case ipv4.ProtocolNumber:
		ip := header.IPv4(payload)
		return ip.IsValid(len(payload)) &&
			(ip.TransportProtocol() != header.ICMPv4ProtocolNumber || ip.DestinationAddress() == tcpip.AddrFromSlice(own))
	default:
		return false
	}
}

// listenUDP opens a port of the gateway until ctx ends.
func (l *LAN) listenUDP(ctx context.Context, address tcpip.FullAddress) (*gonet.UDPConn, error) {
	var queue waiter.Queue
	endpoint, err := l.stack.NewEndpoint(udp.ProtocolNumber, ipv4.ProtocolNumber, &queue)
	if err == nil {
		endpoint.SocketOptions().SetBroadcast(true)
		err = endpoint.Bind(address)
	}
	if err != nil {
		return nil, fmt.Errorf("open UDP port %d of the gateway: %s", address.Port, err)
	}
	conn := gonet.NewUDPConn(&queue, endpoint)
	context.AfterFunc(ctx, func() { conn.Close() })
	return conn, nil
}
