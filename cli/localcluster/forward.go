package localcluster

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
)

const (
	firstNodePort, lastNodePort = 30000, 32767
	// nodePortCount is also how many files the network's process keeps open for one machine's NodePorts.
	nodePortCount = lastNodePort - firstNodePort + 1

	// The process keeps so many files free, for NICs and for connections. With none left, no new machine would get
	// onto the network.
	reservedFiles           = 1024
	reservedFilesPerMachine = 32

	// noNodePortsFile is in the directory of a machine whose NodePorts are not forwarded, and says why.
	noNodePortsFile = "no-nodeports"
)

// nodePortCapacity returns for how many of a cluster's machines a limit on open files has room to forward NodePorts.
func nodePortCapacity(fileLimit uint64, machines int) int {
	reserve := uint64(reservedFiles + machines*reservedFilesPerMachine)
	if fileLimit < reserve {
		return 0
	}
	return int(min((fileLimit-reserve)/nodePortCount, MaxMachines))
}

// WhyNoNodePorts returns why the network does not forward the machine's NodePorts, or "" if it does.
func (m *Machine) WhyNoNodePorts() string {
	cause, _ := os.ReadFile(m.Hardware().File(noNodePortsFile)) // usually there is none
	return string(cause)
}

func (m *Machine) forwardAPIs(ctx context.Context, network *lan.LAN) error {
	if err := m.forward(ctx, network, m.NodeAPI, client.Port); err != nil {
		return err
	}
	return m.forward(ctx, network, m.Kubernetes, layout.APIServerPort)
}

// forwardNodePorts skips a port that another program on the host has taken.
func (m *Machine) forwardNodePorts(ctx context.Context, network *lan.LAN) error {
	for port := uint16(firstNodePort); port <= lastNodePort; port++ {
		if err := m.forward(ctx, network, netip.AddrPortFrom(m.Loopback, port), port); err != nil {
			log.Printf("NodePort %d of %s is not forwarded: %v", port, m.Name, err)
		}
	}
	return os.RemoveAll(m.Hardware().File(noNodePortsFile))
}

func (m *Machine) noteNoNodePorts(fileLimit uint64) error {
	cause := fmt.Sprintf(`they need %d more open files, and "ulimit -Hn" allows %d in all`, nodePortCount, fileLimit)
	return os.WriteFile(m.Hardware().File(noNodePortsFile), []byte(cause), 0o600)
}

// forward joins the connections to an address of the host to one of the machine's ports, until ctx ends.
func (m *Machine) forward(ctx context.Context, network *lan.LAN, from netip.AddrPort, to uint16) error {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(from))
	if err != nil {
		return err
	}
	go network.Forward(ctx, whileOn{listener, m}, m.Host, to)
	return nil
}

// whileOn hangs up on callers of a machine that is off, who would otherwise wait for the network to give up on it.
type whileOn struct {
	net.Listener
	machine *Machine
}

func (l whileOn) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || l.machine.PID() != 0 {
			return conn, err
		}
		conn.Close()
	}
}
