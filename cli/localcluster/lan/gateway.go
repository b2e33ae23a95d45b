package lan

import (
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

// startGateway plugs a TCP/IP stack into the switch, which relays what is not for one of its own ports.
func (l *LAN) startGateway(ctx context.Context) error {
	l.stack = stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	context.AfterFunc(ctx, l.stack.Close)
	tcpRelay := tcp.NewForwarder(l.stack, 0, maxDials, func(r *tcp.ForwarderRequest) { l.relayTCP(ctx, r) })
	l.stack.SetTransportProtocolHandler(tcp.ProtocolNumber, tcpRelay.HandlePacket)
	udpRelay := udp.NewForwarder(l.stack, func(r *udp.ForwarderRequest) { l.relayUDP(ctx, r) })
	l.stack.SetTransportProtocolHandler(udp.ProtocolNumber, udpRelay.HandlePacket)

	link := channel.New(queueLength, mtu+header.EthernetMinimumSize, tcpip.LinkAddress(Gateway.MAC()))
	if err := l.addGatewayNIC(link); err != nil {
		return fmt.Errorf("set up the gateway: %s", err)
	}
	l.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}})
	accepts := func(frame header.Ethernet) bool {
		l.followGratuitousARP(frame)
		return l.forGateway(frame)
	}
	go func() { _ = l.Plug(ctx, stackNIC{link: link, accepts: accepts}) }() // it ends only with ctx
	return nil
}

func (l *LAN) addGatewayNIC(link *channel.Endpoint) tcpip.Error {
	if err := addNIC(l.stack, link, Gateway); err != nil {
		return err
	}
	for _, alias := range l.config.Aliases {
		address := tcpip.AddrFrom4(alias.As4()).WithPrefix()
		own := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: address}
		neverFirst := stack.AddressProperties{PEB: stack.NeverPrimaryEndpoint}
		if err := l.stack.AddProtocolAddress(nic, own, neverFirst); err != nil {
			return err
		}
	}
	// The gateway ends connections in the name of every outside address.
	if err := l.stack.SetPromiscuousMode(nic, true); err != nil {
		return err
	}
	return l.stack.SetSpoofing(nic, true)
}

// addNIC gives a stack an Ethernet interface with a host's address.
func addNIC(s *stack.Stack, link *channel.Endpoint, host Host) tcpip.Error {
	if err := s.CreateNIC(nic, ethernet.New(link)); err != nil {
		return err
	}
	address := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: withPrefix(host)}
	return s.AddProtocolAddress(nic, address, stack.AddressProperties{})
}

func withPrefix(host Host) tcpip.AddressWithPrefix {
	return tcpip.AddressWithPrefix{Address: tcpip.AddrFrom4(host.Addr().As4()), PrefixLen: subnet().Bits()}
}

// stackNIC joins a stack to the switch.
type stackNIC struct {
	link    *channel.Endpoint
	accepts func(header.Ethernet) bool
}

func (c stackNIC) Close() error {
	c.link.Close()
	return nil
}

func (c stackNIC) Read(frame []byte) (int, error) {
	packet := c.link.ReadContext(context.Background())
	if packet == nil {
		return 0, io.EOF
	}
	defer packet.DecRef()
	return copy(frame, slices.Concat(packet.AsSlices()...)), nil
}

func (c stackNIC) Write(frame []byte) (int, error) {
	if c.accepts(frame) {
		packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame)})
		defer packet.DecRef()
		c.link.InjectInbound(0, packet)
	}
	return len(frame), nil
}

// followGratuitousARP follows an address that has moved to another NIC, as hosts do and the stack does not.
func (l *LAN) followGratuitousARP(frame header.Ethernet) {
	a := header.ARP(frame[header.EthernetMinimumSize:])
	if frame.Type() != arp.ProtocolNumber || !a.IsValid() {
		return
	}
	if sender := a.ProtocolAddressSender(); slices.Equal(sender, a.ProtocolAddressTarget()) {
		hardware := tcpip.LinkAddress(a.HardwareAddressSender())
		l.stack.AddStaticNeighbor(nic, ipv4.ProtocolNumber, tcpip.AddrFromSlice(sender), hardware)
	}
}

// forGateway keeps the stack, which takes every address for its own, from
// answering ARP for other hosts and pings for the whole world.
func (l *LAN) forGateway(frame header.Ethernet) bool {
	to := frame.DestinationAddress()
	if to != tcpip.LinkAddress(Gateway.MAC()) && to != header.EthernetBroadcastAddress {
		return false
	}
	switch payload := frame[header.EthernetMinimumSize:]; frame.Type() {
	case arp.ProtocolNumber:
		a := header.ARP(payload)
		return a.IsValid() && (a.Op() == header.ARPReply || l.isGateway(a.ProtocolAddressTarget()))
	case ipv4.ProtocolNumber:
		ip := header.IPv4(payload)
		if !ip.IsValid(len(payload)) {
			return false
		}
		isICMP := ip.TransportProtocol() == header.ICMPv4ProtocolNumber
		return !isICMP || l.isGateway(ip.DestinationAddressSlice())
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
