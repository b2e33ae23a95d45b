package uplink

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/network/dhcp"
)

// A dhcpClient puts the leases of one link into effect.
type dhcpClient struct {
	link   netlink.Link
	memory *dhcp.Memory
	// keepMTU makes it ignore the MTU that the server offers.
	keepMTU bool
	// noDefaultRoute makes it ignore that route.
	noDefaultRoute bool
	// carrier is notified when the cable is plugged in, perhaps to another network.
	carrier notify.Notifier
	// report is called with each lease that has been applied, and with an empty one when the lease is lost.
	report func(lease)
}

func (c *dhcpClient) run(ctx context.Context) {
	defer graph.Contain(ctx)
	log := graph.Log(ctx).With("link", c.link.Attrs().Name)
	memory := c.memory
	if memory == nil {
		memory = dhcp.NewMemory()
		memory.Restore(nil)
	}
	dhcp.Client{
		Index:   c.link.Attrs().Index,
		Link:    lastingName(c.link),
		Memory:  memory,
		Carrier: &c.carrier,
		Use:     func(granted *dhcp.Lease) { c.install(log, granted) },
		Log:     log,
	}.Run(ctx)
}

// lastingName names a link as DHCP servers know it. The kernel's name for a NIC can change from one boot to the next.
func lastingName(link netlink.Link) string {
	name := link.Attrs().HardwareAddr.String()
	if link.Attrs().MasterIndex != 0 { // such as Hyper-V's virtual function, which has its master's hardware address
		return name + "/" + link.Attrs().Name
	}
	// These two share their hardware address with the NIC under them.
	switch link := link.(type) {
	case *netlink.Vlan:
		return fmt.Sprintf("%s.%d", name, link.VlanId)
	case *netlink.Bridge:
		return name + "/" + link.Name
	}
	return name
}

func (c *dhcpClient) install(log *slog.Logger, granted *dhcp.Lease) {
	var l lease
	if granted != nil {
		l = parseLease(granted.ACK, granted.Address)
		l.lifetime = max(granted.Left(), time.Second) // to the kernel, 0 is for ever
		l.isReused = granted.Reused
	}
	if c.keepMTU {
		l.mtu = 0
	}
	if c.noDefaultRoute {
		l.routes = slices.DeleteFunc(l.routes, func(r route) bool { return r.to.Bits() == 0 })
	}
	if err := applyLease(c.link, l); err != nil {
		log.Error(err.Error())
	}
	l.lifetime = 0 // so that a renewal is no change to other services
	c.report(l)
}
