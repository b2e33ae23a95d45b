package uplink

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/network/dhcp"
)

// A machine runs the two services on the links of the test's own network, and on a sysfs that the test writes.
type machine struct {
	t      *testing.T
	sysfs  string
	graph  *graph.Graph
	plans  chan Plan
	memory *dhcp.Memory
	leases atomic.Pointer[Leases]
}

func newMachine(t *testing.T) *machine {
	return &machine{t: t, sysfs: t.TempDir(), plans: make(chan Plan)}
}

// start takes the links of one type for NICs.
func (m *machine) start(linkType, network string) {
	plan, out := graph.NewValue[Plan]("plan"), NewOutputs()
	settings := graph.Service{Name: "settings", Provides: graph.Keys(plan), Run: func(ctx context.Context) error {
		for {
			select {
			case p := <-m.plans:
				plan.Provide(ctx, p)
			case <-ctx.Done():
				return nil
			}
		}
	}}
	observer := graph.Service{Name: "observer", Watches: graph.Keys(out.Leases), Run: func(ctx context.Context) error {
		for leases := range out.Leases.Watch(ctx) {
			m.leases.Store(&leases)
		}
		return nil
	}}
	devices, devicesService := graphtest.Given("devices", true)
	u := Uplink{
		LinkType:   linkType,
		Sysfs:      m.sysfs,
		ResolvConf: filepath.Join(m.t.TempDir(), "resolv.conf"),
		Memory:     m.memory,
		Devices:    devices,
		Guarded:    devices,
		Plan:       plan,
		State:      out.Leases,
	}
	address := Choose(out.Leases, out.State, out.Address)
	m.graph = graphtest.Run(m.t, devicesService, settings, observer, u.Service(), address)
	m.apply(network)
}

func (m *machine) apply(network string) {
	m.plans <- Plan{Network: networkOf(m.t, network), Known: true}
}

// describe returns the state, the reason and the detail of the service "network", and its warnings.
func (m *machine) describe() string {
	all, _ := m.graph.Statuses()
	s, _ := graph.Find(all, "network")
	text := fmt.Sprint(s.State, " ", s.Reason, ": ", s.Detail)
	if leases := m.leases.Load(); leases != nil {
		for _, w := range leases.Warnings {
			text += fmt.Sprint(" | ", w.Code, ": ", w.Message)
		}
	}
	return text
}

func (m *machine) await(want string) {
	m.t.Helper()
	awaitText(m.t, m.describe, want)
}

func awaitText(t *testing.T, describe func() string, want string) {
	t.Helper()
	graphtest.Eventually(t, 30*time.Second, func() error {
		if got := describe(); got != want {
			return fmt.Errorf("\n got %s\nwant %s", got, want)
		}
		return nil
	})
}

// write takes files of sysfs, as NAME=CONTENT.
func (m *machine) write(dir string, files ...string) {
	must(m.t, os.MkdirAll(filepath.Join(m.sysfs, dir), 0o755))
	for _, file := range files {
		name, content, _ := strings.Cut(file, "=")
		must(m.t, os.WriteFile(filepath.Join(m.sysfs, dir, name), []byte(content+"\n"), 0o644))
	}
}

// usb makes a link that of a USB device with those attributes.
func (m *machine) usb(link string, attributes ...string) {
	const device = "devices/pci0000:00/0000:00:14.0/usb1/1-4"
	m.write(device, attributes...)
	m.write(device + "/1-4:1.0")
	m.write("class/net/" + link)
	must(m.t, os.Symlink("../../../"+device+"/1-4:1.0", filepath.Join(m.sysfs, "class/net", link, "device")))
}

// inOtherNetwork calls use in a new network namespace, in which the sockets that it opens stay.
func inOtherNetwork(t *testing.T, use func(home netns.NsHandle)) {
	runtime.LockOSThread()
	home, err := netns.Get()
	must(t, err)
	defer home.Close()
	other, err := netns.New()
	must(t, err)
	t.Cleanup(func() { other.Close() })
	use(home)
	must(t, netns.Set(home))
	runtime.UnlockOSThread()
}

// plugIn makes a link whose MAC address ends in n. Its cable leads to another network, where far is called with the
// name of that end.
func plugIn(t *testing.T, name string, n byte, far func(t *testing.T, link string)) {
	inOtherNetwork(t, func(home netns.NsHandle) {
		cable := netlink.NewVeth(netlink.NewLinkAttrs())
		cable.Name, cable.PeerName, cable.PeerNamespace = "far", name, netlink.NsFd(home)
		cable.PeerHardwareAddr = net.HardwareAddr{2, 0, 0, 0, 0, n}
		must(t, netlink.LinkAdd(cable))
		must(t, netlink.LinkSetUp(cable))
		if far != nil {
			far(t, "far")
		}
	})
}

func linkNamed(t *testing.T, name string) netlink.Link {
	t.Helper()
	link, err := netlink.LinkByName(name)
	must(t, err)
	return link
}
