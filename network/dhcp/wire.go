package dhcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// A wire is a client's link.
type wire interface {
	hardwareAddress() (net.HardwareAddr, error)
	// exchange sends a message once, and passes on its replies until done returns true or the time is up. With a valid
	// address to send to, the message comes from the address that the link holds. Otherwise it is broadcast from none.
	exchange(
		ctx context.Context, message *dhcpv4.DHCPv4, to netip.Addr, wait time.Duration, done func(*dhcpv4.DHCPv4) bool,
	) error
	// probe returns the hardware address of another machine that has the address, or nil. inUse says that this one
	// has it already.
	probe(ctx context.Context, address netip.Addr, inUse bool) (net.HardwareAddr, error)
}

// A linkWire is the index of a real link. It has sockets only during an exchange.
type linkWire int

// hardwareAddress looks each time, since a bond's can change.
func (w linkWire) hardwareAddress() (net.HardwareAddr, error) {
	link, err := net.InterfaceByIndex(int(w))
	if err != nil {
		return nil, err
	}
	return link.HardwareAddr, nil
}

func (w linkWire) exchange(
	ctx context.Context, message *dhcpv4.DHCPv4, to netip.Addr, wait time.Duration, done func(*dhcpv4.DHCPv4) bool,
) error {
	link, err := net.InterfaceByIndex(int(w))
	if err != nil {
		return err
	}
	// Replies are read below IP, since they may be for an address that the link does not have.
	raw, err := listen(link, unix.ETH_P_IP, forClients())
	if err != nil {
		return err
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { raw.Close() })()
	conn := nclient4.NewBroadcastUDPConn(raw, &net.UDPAddr{Port: dhcpv4.ClientPort})

	sent := false
	if to.IsValid() {
		// If a pod has the port, or there is no route to the server, a broadcast may still get there.
		if udp, err := sendRouted(ctx, link, message, to); err == nil {
			defer udp.Close() // while it is open, the kernel does not reject the reply
			sent = true
		}
	}
	if !sent {
		everybody := &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ServerPort}
		if _, err := conn.WriteTo(message.ToBytes(), everybody); err != nil {
			return fmt.Errorf("send a DHCP message: %w", err)
		}
	}
	return readFor(conn, wait, func(data []byte) bool {
		reply, err := dhcpv4.FromBytes(data)
		return err == nil && answers(reply, message) && done(reply)
	})
}

func answers(reply, message *dhcpv4.DHCPv4) bool {
	return reply.OpCode == dhcpv4.OpcodeBootReply &&
		reply.TransactionID == message.TransactionID &&
		bytes.Equal(reply.ClientHWAddr, message.ClientHWAddr)
}

// sendRouted sends a message from the leased address, through the link's routes. It returns the open socket.
func sendRouted(ctx context.Context, link *net.Interface, message *dhcpv4.DHCPv4, to netip.Addr) (net.Conn, error) {
	dialer := net.Dialer{
		LocalAddr: &net.UDPAddr{IP: message.ClientIPAddr, Port: dhcpv4.ClientPort},
		Control: func(_, _ string, socket syscall.RawConn) error {
			var bindErr error
			if err := socket.Control(func(fd uintptr) { bindErr = unix.BindToDevice(int(fd), link.Name) }); err != nil {
				return err
			}
			return bindErr
		},
	}
	conn, err := dialer.DialContext(ctx, "udp4", netip.AddrPortFrom(to, dhcpv4.ServerPort).String())
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write(message.ToBytes()); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// maxPacket is the most that is read of one.
const maxPacket = 9000

// forClients passes UDP to the clients' port, so that a busy node's other traffic neither is copied nor crowds it out.
func forClients() []bpf.Instruction {
	const protocolAt, portAt = 9, 2
	return []bpf.Instruction{
		bpf.LoadAbsolute{Off: protocolAt, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_UDP, SkipTrue: 4},
		bpf.LoadMemShift{Off: 0}, // the length of the IP header
		bpf.LoadIndirect{Off: portAt, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: dhcpv4.ClientPort, SkipTrue: 1},
		bpf.RetConstant{Val: maxPacket},
		bpf.RetConstant{Val: 0},
	}
}

func listen(link *net.Interface, protocol int, filter []bpf.Instruction) (*packet.Conn, error) {
	assembled, err := bpf.Assemble(filter)
	if err != nil {
		return nil, err
	}
	conn, err := packet.Listen(link, packet.Datagram, protocol, &packet.Config{Filter: assembled})
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", link.Name, err)
	}
	return conn, nil
}

// readFor passes on packets until done returns true or the time is up.
func readFor(conn net.PacketConn, wait time.Duration, done func([]byte) bool) error {
	if err := conn.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return err
	}
	buf := make([]byte, maxPacket)
	for {
		n, _, err := conn.ReadFrom(buf)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		}
		if err != nil {
			return err
		}
		if done(bytes.Clone(buf[:n])) {
			return nil
		}
	}
}
