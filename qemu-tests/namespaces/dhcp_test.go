package namespaces

import (
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
)

// withoutDHCP is a NIC whose DHCP messages reach nobody.
type withoutDHCP struct {
	io.ReadWriteCloser
	last atomic.Pointer[dhcpv4.DHCPv4]
}

func (w *withoutDHCP) Read(frame []byte) (int, error) {
	const headers = 14 + 20 + 8 // Ethernet, IPv4 and UDP
	for {
		n, err := w.ReadWriteCloser.Read(frame)
		if err != nil {
			return 0, err
		}
		message, err := dhcpv4.FromBytes(frame[min(headers, n):n])
		if err != nil {
			return n, nil //nolint:nilerr // it is another kind of frame
		}
		w.last.Store(message)
	}
}

func TestLongAColdStartNeedsNoDHCPServer(t *testing.T) {
	if !apart(t) {
		return
	}
	c := newCluster(t)
	n := c.nodes["a"]
	n.Off(t)
	if err := c.Network.StopLAN(); err != nil {
		t.Fatal(err)
	}

	network := must[*lan.LAN](t)(lan.New(t.Context(), lan.Config{}))
	n.On(t)
	machines := must[driver.Driver](t)(localcluster.OpenDriver(localcluster.Namespaces, t.TempDir(), n.Program))
	nic := &withoutDHCP{}
	graphtest.Eventually(t, patience, func() (err error) {
		nic.ReadWriteCloser, err = machines.NIC(n.Hardware())
		return err
	})
	go func() { _ = network.Plug(t.Context(), nic) }() // until the test ends
	listener := must[net.Listener](t)(new(net.ListenConfig).Listen(t.Context(), "tcp", n.api))
	go network.Forward(t.Context(), listener, n.Host, client.Port)

	n.AwaitReady(t)
	n.Shows(t, "using the last lease until a server answers", "logs", "network")
	asked := nic.last.Load()
	if asked == nil || asked.HostName() != "a" || asked.RequestedIPAddress().String() != n.Host.Addr().String() {
		t.Errorf("the node's last DHCP message is %v", asked)
	}
}
