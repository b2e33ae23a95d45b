package lan

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/keelson-os/keelson/network/splice"
)

const (
	maxDials    = 256 // at once
	dialTimeout = 10 * time.Second
	udpIdle     = time.Minute
)

func destination(id stack.TransportEndpointID) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4(id.LocalAddress.As4()), id.LocalPort)
}

// wireServer is Azure's. It looks like a public address, and speaks to whoever calls as to the machine that we run on.
const wireServer = "168.63.129.16"

// dialFor connects to where a host wants to go. That is never the loopback of the machine that we run on, nor its
// cloud's wire server, nor a link-local address, such as its cloud's metadata.
func (l *LAN) dialFor(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	switch addr := to.Addr(); {
	case l.isGateway(addr.AsSlice()) && network == "tcp" && l.config.Service != nil:
		return l.config.Service(ctx, to)
	case l.config.Outside != nil && addr.IsGlobalUnicast() && !subnet().Contains(addr) && addr.String() != wireServer:
		return l.config.Outside(ctx, network, to.String())
	default:
		return nil, errors.New("no route")
	}
}

func (l *LAN) relayTCP(ctx context.Context, request *tcp.ForwarderRequest) {
	far, err := l.dialFor(ctx, "tcp", destination(request.ID()))
	if err != nil {
		request.Complete(true)
		return
	}
	var queue waiter.Queue
	endpoint, failure := request.CreateEndpoint(&queue)
	request.Complete(failure != nil)
	if failure != nil {
		far.Close()
		return
	}
	endpoint.SocketOptions().SetKeepAlive(true)
	splice.Join(gonet.NewTCPConn(&queue, endpoint), far)
}

func (l *LAN) relayUDP(ctx context.Context, request *udp.ForwarderRequest) {
	far, err := l.dialFor(ctx, "udp", destination(request.ID()))
	if err != nil {
		return
	}
	var queue waiter.Queue
	endpoint, failure := request.CreateEndpoint(&queue)
	if failure != nil {
		far.Close()
		return
	}
	near := gonet.NewUDPConn(&queue, endpoint)
	idle := time.AfterFunc(udpIdle, func() {
		near.Close()
		far.Close()
	})
	oneWay := func(to, from net.Conn) {
		defer idle.Reset(0)
		buf := make([]byte, maxFrame)
		for {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			_, _ = to.Write(buf[:n]) // datagrams may be lost
			idle.Reset(udpIdle)
		}
	}
	go oneWay(near, far)
	go oneWay(far, near)
}
