// Package platformtest has stand-ins for the platforms. Each is as strict as its platform's documentation says.
package platformtest

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/services/node/platform"
)

// Metadata is where every cloud here has its metadata service.
const Metadata = "169.254.169.254:80"

// A VM is what the owner of a virtual machine, and its network, have chosen for it.
type VM struct {
	Name     string
	UserData []byte
	MAC      net.HardwareAddr
	// Address has the length of the subnet, whose router is Gateway.
	Address           netip.Prefix
	Gateway, External netip.Addr
}

// Example returns a VM with that user data.
func Example(userData []byte) VM {
	return VM{
		Name:     "node-1",
		UserData: userData,
		MAC:      net.HardwareAddr{0x52, 0x54, 0, 0x4b, 0, 10},
		Address:  netip.MustParsePrefix("192.0.2.10/24"),
		Gateway:  netip.MustParseAddr("192.0.2.1"),
		External: netip.MustParseAddr("203.0.113.10"),
	}
}

// A StandIn is all that one platform shows to one machine.
type StandIn struct {
	SMBIOS platform.SMBIOS
	// Servers are keyed by their address and port.
	Servers map[string]http.Handler
	// Label and Files are those of its volume, if it has one.
	Label string
	Files fstest.MapFS
	// DHCP changes an ordinary server's replies into the platform's.
	DHCP []dhcpv4.Modifier
}

// Machine returns a machine on the stand-in. It reaches the stand-in's servers, on loopback, and nothing else.
func (s StandIn) Machine(t testing.TB) platform.Machine {
	t.Helper()
	listening := map[string]string{}
	for address, handler := range s.Servers {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		listening[address] = server.Listener.Addr().String()
	}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		if listening[address] == "" {
			return nil, fmt.Errorf("the stand-in has no server at %s", address)
		}
		return new(net.Dialer).DialContext(ctx, network, listening[address])
	}
	return platform.Machine{
		SMBIOS: s.SMBIOS,
		HTTP:   &http.Client{Transport: &http.Transport{DialContext: dial}},
		Volume: func(_ context.Context, label string, read func(fs.FS) error) error {
			if !strings.EqualFold(label, s.Label) {
				return fs.ErrNotExist
			}
			return read(s.Files)
		},
	}
}
