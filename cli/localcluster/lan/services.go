package lan

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/miekg/dns"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
)

// A udpHandler returns the reply to a datagram and where it goes, or nil for no reply.
type udpHandler func(request []byte, from net.Addr) ([]byte, net.Addr)

func (l *LAN) serveUDP(ctx context.Context, address tcpip.FullAddress, handle udpHandler) error {
	conn, err := l.listenUDP(ctx, address)
	if err != nil {
		return err
	}
	go answerDatagrams(ctx, conn, handle)
	return nil
}

func answerDatagrams(ctx context.Context, conn net.PacketConn, handle udpHandler) {
	buf := make([]byte, mtu)
	for ctx.Err() == nil {
		n, from, err := conn.ReadFrom(buf)
		if err != nil {
			continue
		}
		if reply, to := handle(buf[:n], from); reply != nil {
			_, _ = conn.WriteTo(reply, to) // the client asks again
		}
	}
}

func (l *LAN) serveDHCP(ctx context.Context) error {
	return l.serveUDP(ctx, tcpip.FullAddress{NIC: nic, Port: dhcpv4.ServerPort}, l.answerDHCP)
}

// answerDHCP keeps no leases, since a host's address follows from its hardware address.
func (l *LAN) answerDHCP(data []byte, _ net.Addr) ([]byte, net.Addr) {
	request, err := dhcpv4.FromBytes(data)
	if err != nil || len(request.ClientHWAddr) != len(mac{}) {
		return nil, nil
	}
	host := Host(request.ClientHWAddr[5])
	if host <= Gateway || !bytes.Equal(request.ClientHWAddr, host.MAC()) {
		return nil, nil
	}
	var kind dhcpv4.MessageType
	switch request.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		kind = dhcpv4.MessageTypeOffer
	case dhcpv4.MessageTypeRequest:
		kind = dhcpv4.MessageTypeAck
	default:
		return nil, nil
	}
	gateway := net.IP(Gateway.Addr().AsSlice())
	reply, err := dhcpv4.NewReplyFromRequest(request,
		dhcpv4.WithMessageType(kind),
		dhcpv4.WithYourIP(l.addressOf(host).AsSlice()),
		dhcpv4.WithNetmask(net.CIDRMask(subnet().Bits(), 32)),
		dhcpv4.WithServerIP(gateway),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(gateway)),
		dhcpv4.WithRouter(gateway),
		dhcpv4.WithDNS(gateway),
		dhcpv4.WithOption(dhcpv4.OptNTPServers(gateway)),
		dhcpv4.WithGeneric(dhcpv4.OptionInterfaceMTU, binary.BigEndian.AppendUint16(nil, mtu)),
		dhcpv4.WithLeaseTime(uint32(cmp.Or(l.config.Lease, time.Hour).Seconds())),
	)
	if err != nil {
		return nil, nil
	}
	for _, modify := range l.config.DHCP {
		modify(reply)
	}
	return reply.ToBytes(), &net.UDPAddr{IP: net.IPv4bcast.To4(), Port: dhcpv4.ClientPort}
}

func (l *LAN) serveNTP(ctx context.Context, at netip.Addr) error {
	return l.serveUDP(ctx, fullAddress(at, 123), func(request []byte, from net.Addr) ([]byte, net.Addr) {
		return AnswerNTP(request, time.Now()), from
	})
}

// AnswerNTP returns a server's reply (RFC 5905, section 7.3), or nil for what is no client's request.
func AnswerNTP(request []byte, now time.Time) []byte {
	const (
		size           = 48
		client, server = 3, 4 // modes
		stratum        = 2
		precision      = 256 - 20 // 2^-20 seconds, as a signed byte
		from1900To1970 = 2208988800
	)
	if len(request) < size || request[0]&7 != client {
		return nil
	}
	stamp := uint64(now.Unix()+from1900To1970)<<32 | uint64(now.Nanosecond())<<32/uint64(time.Second)
	reply := make([]byte, size)
	reply[0] = request[0]&0o70 | server // with the client's version
	reply[1] = stratum
	reply[2] = request[2] // the poll interval
	reply[3] = precision
	copy(reply[24:32], request[40:])
	for _, at := range []int{16, 32, 40} { // reference, receive, transmit
		binary.BigEndian.PutUint64(reply[at:], stamp)
	}
	return reply
}

func (l *LAN) serveDNS(ctx context.Context, at netip.Addr) error {
	address := fullAddress(at, 53)
	udp, err := l.listenUDP(ctx, address)
	if err != nil {
		return err
	}
	tcp, err := gonet.ListenTCP(l.stack, address, ipv4.ProtocolNumber)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { tcp.Close() })
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		_ = w.WriteMsg(l.resolve(ctx, query, w.RemoteAddr().Network())) // the client asks again
	})
	for _, server := range []*dns.Server{{PacketConn: udp, Handler: handler}, {Listener: tcp, Handler: handler}} {
		go func() { _ = server.ActivateAndServe() }() // it ends when its socket is closed
	}
	return nil
}

func (l *LAN) resolve(ctx context.Context, query *dns.Msg, network string) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable, reply.Compress = true, true
	switch question := query.Question[0]; { // the server has refused queries without one
	case dns.IsSubDomain(Domain+".", strings.ToLower(question.Name)):
		if question.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{
				&dns.A{
					Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60},
					A:   Gateway.Addr().AsSlice(),
				},
			}
		}
		return reply
	case l.config.Outside == nil:
		return reply.SetRcode(query, dns.RcodeNameError)
	}
	for _, server := range l.config.Nameservers() {
		if answer, err := l.ask(ctx, query, network, server); err == nil {
			answer.Compress = true
			return answer
		}
	}
	return reply.SetRcode(query, dns.RcodeServerFailure)
}

func (l *LAN) ask(ctx context.Context, query *dns.Msg, network, server string) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	conn, err := l.config.Outside(ctx, network, server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	answer, _, err := new(dns.Client).ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: conn})
	return answer, err
}
