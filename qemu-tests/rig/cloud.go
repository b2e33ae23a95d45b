package rig

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/cli/localcluster/qemu"
	"github.com/keelson-os/keelson/services/node/platform/platformtest"
)

// VM returns what a platform knows of a server with that user data.
func (s *Server) VM(userData string) platformtest.VM {
	vm := platformtest.Example([]byte(userData))
	vm.MAC, vm.Address, vm.Gateway = s.Host.MAC(), netip.PrefixFrom(s.Host.Addr(), 24), lan.Gateway.Addr()
	return vm
}

// MoveTo puts the rack's only server on a platform, while it is off. It gets the platform's SMBIOS and volume, and an
// isolated network that has the platform's DHCP and servers. The host reaches it at the same ports as before. It
// returns that network.
func (r Rack) MoveTo(t testing.TB, cloud platformtest.StandIn) *lan.LAN {
	t.Helper()
	s := r.Servers[0]
	s.Devices = slices.Concat(s.Devices, smbiosOf(cloud))
	if cloud.Label != "" {
		s.Devices = append(s.Devices, Drive(r.VolumeOf(t, cloud), "ide-cd,bus=ide.1")...)
	}
	check(t, r.Network.StopLAN())
	// The network outlasts the test's context, so that a failure can still be explained.
	ctx, stop := context.WithCancel(context.WithoutCancel(t.Context()))
	*r.last = append(*r.last, stop)
	network, err := lan.New(ctx, networkOf(ctx, t, cloud))
	check(t, err)
	for from, to := range map[netip.AddrPort]uint16{s.NodeAPI: client.Port, s.Kubernetes: layout.APIServerPort} {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(from))
		check(t, err)
		go network.Forward(ctx, listener, s.Host, to)
	}
	go func() {
		for range retry.Poll(ctx, 250*time.Millisecond) {
			if nic, err := (qemu.Driver{}).NIC(s.Hardware()); err == nil {
				_ = network.Plug(ctx, nic) // until the server is off
			}
		}
	}()
	return network
}

func networkOf(ctx context.Context, t testing.TB, cloud platformtest.StandIn) lan.Config {
	t.Helper()
	config := lan.Config{DHCP: cloud.DHCP}
	alias := func(address netip.Addr) {
		if address != lan.Gateway.Addr() && !slices.Contains(config.Aliases, address) {
			config.Aliases = append(config.Aliases, address)
		}
	}
	offer, err := dhcpv4.New(cloud.DHCP...)
	check(t, err)
	for _, ip := range slices.Concat(offer.Router(), offer.DNS(), offer.NTPServers()) {
		alias(netip.AddrFrom4([4]byte(ip.To4())))
	}
	loopback := map[netip.AddrPort]string{}
	for at, handler := range cloud.Servers {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		check(t, err)
		server := &http.Server{Handler: handler}
		go func() { _ = server.Serve(listener) }() // until it is closed
		context.AfterFunc(ctx, func() { server.Close() })
		address := netip.MustParseAddrPort(at)
		loopback[address] = listener.Addr().String()
		alias(address.Addr())
	}
	config.Service = func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
		if loopback[to] == "" {
			return nil, fmt.Errorf("the platform has no server at %s", to)
		}
		return new(net.Dialer).DialContext(ctx, "tcp", loopback[to])
	}
	return config
}

func smbiosOf(cloud platformtest.StandIn) (args []string) {
	for field, value := range map[string]string{
		"type=0,vendor=":       cloud.SMBIOS.BIOSVendor,
		"type=0,version=":      cloud.SMBIOS.BIOSVersion,
		"type=1,manufacturer=": cloud.SMBIOS.Vendor,
		"type=1,product=":      cloud.SMBIOS.Product,
		"type=1,serial=":       cloud.SMBIOS.Serial,
		"type=1,uuid=":         cloud.SMBIOS.UUID,
		"type=3,asset=":        cloud.SMBIOS.AssetTag,
	} {
		if value != "" {
			args = append(args, "-smbios", field+strings.ReplaceAll(value, ",", ",,"))
		}
	}
	return args
}

// VolumeOf returns the path of a platform's volume. It is made with genisoimage, as by Nova and Proxmox.
func (r Rack) VolumeOf(t testing.TB, cloud platformtest.StandIn) string {
	t.Helper()
	files, disc := filepath.Join(r.Dir(t), "files"), filepath.Join(r.Dir(t), "volume.iso")
	check(t, os.CopyFS(files, cloud.Files))
	out, err := exec.CommandContext(t.Context(), "genisoimage", "-J", "-r", "-V", cloud.Label, "-o", disc, files).
		CombinedOutput()
	if err != nil {
		t.Fatalf("genisoimage: %v: %s", err, out)
	}
	return disc
}
