// Package lan is a virtual Ethernet network that needs no root: a switch, and a
// gateway that serves DHCP, DNS and NTP.
//
// It is a user-space TCP/IP stack, so the only way out is [Config.Outside].
// Without that, no packet or query leaves the process.
package lan

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/keelson-os/keelson/network/splice"
)

// Domain is the suffix of the names that resolve to the gateway.
const Domain = "keelson.test"

const mtu = 1500

// A Host is a place on the network, from 2 to 254. It fixes a NIC's
// hardware address, and the address that DHCP gives to that NIC.
type Host uint8

// Gateway is the router, and the DHCP, DNS and NTP server.
const Gateway Host = 1

// MAC returns the host's hardware address.
func (h Host) MAC() net.HardwareAddr { return net.HardwareAddr{0x52, 0x54, 0, 0x4b, 0, byte(h)} }

// Addr returns the host's address, in a range that no real network may use (RFC 5737).
func (h Host) Addr() netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(h)}) }

func subnet() netip.Prefix { return netip.PrefixFrom(Host(0).Addr(), 24) }

// A Dialer is like [net.Dialer.DialContext].
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// Config says what lies beyond the gateway.
type Config struct {
	// Outside carries TCP, UDP and DNS queries to other networks. Nil isolates this one.
	Outside Dialer
	// Nameservers returns those, with their ports, that are asked through Outside.
	Nameservers func() []string
	// Service, if set, takes TCP connections to the gateway's own addresses.
	Service func(ctx context.Context, to netip.AddrPort) (net.Conn, error)
	// Aliases are further addresses of the gateway, such as a cloud's metadata address. DNS and NTP answer there too.
	Aliases []netip.Addr
	// DHCP is applied to each reply of the DHCP server.
	DHCP []dhcpv4.Modifier
	// Lease is how long DHCP leases last. Zero means an hour.
	Lease time.Duration
}

// A LAN is one network.
type LAN struct {
	config Config
	ports  ports
	stack  *stack.Stack
	// moved has, for a host whose address has been changed, the host whose address it gets.
	moved [256]atomic.Uint32
}

// New returns a network that works until ctx ends.
func New(ctx context.Context, config Config) (*LAN, error) {
	l := &LAN{config: config}
	if err := l.startGateway(ctx); err != nil {
		return nil, err
	}
	if err := l.serveDHCP(ctx); err != nil {
		return nil, err
	}
	for _, address := range l.gatewayAddresses() {
		if err := l.serveDNS(ctx, address); err != nil {
			return nil, err
		}
		if err := l.serveNTP(ctx, address); err != nil {
			return nil, err
		}
	}
	return l, nil
}

func (l *LAN) gatewayAddresses() []netip.Addr {
	return append([]netip.Addr{Gateway.Addr()}, l.config.Aliases...)
}

func (l *LAN) isGateway(address []byte) bool {
	addr, _ := netip.AddrFromSlice(address)
	return slices.Contains(l.gatewayAddresses(), addr)
}

// Move has DHCP give a host the address of another from now on.
func (l *LAN) Move(host, to Host) { l.moved[host].Store(uint32(to)) }

func (l *LAN) addressOf(host Host) netip.Addr { return cmp.Or(Host(l.moved[host].Load()), host).Addr() }

// Dial connects to a TCP port of a host, from the gateway.
func (l *LAN) Dial(ctx context.Context, host Host, port uint16) (net.Conn, error) {
	return l.DialAddress(ctx, netip.AddrPortFrom(l.addressOf(host), port))
}

// DialAddress connects to any IPv4 address on the network, from the gateway.
func (l *LAN) DialAddress(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	conn, err := gonet.DialContextTCP(ctx, l.stack, fullAddress(to.Addr(), to.Port()), ipv4.ProtocolNumber)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// Forward joins each connection that listener accepts to a host's port. It
// closes the listener when ctx ends.
func (l *LAN) Forward(ctx context.Context, listener net.Listener, host Host, port uint16) {
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		near, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of descriptors, for the moment
			time.Sleep(100 * time.Millisecond)
			continue
		}
		go func() {
			defer near.Close()
			attempt, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			if far, err := l.Dial(attempt, host, port); err == nil {
				splice.Join(near, far)
			}
		}()
	}
}
