package uplink

import (
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/network/ranges"
)

// minMTU is the size of packet that every IPv4 host must accept.
const minMTU = 576

// A lease is what a DHCP server has granted, checked. Once the link's static settings have been added to it, it
// describes all that one link holds.
type lease struct {
	address netip.Prefix
	routes  []route
	mtu     int // 0 if none was offered

	nameservers []string
	search      []string
	timeServers []string

	// lifetime is how long the kernel is to keep the address.
	lifetime time.Duration
	// isReused says that it is the last boot's, and that no server has confirmed it.
	isReused bool

	// otherIPv4 and ipv6 are the same link's other addresses.
	otherIPv4, ipv6 []netip.Prefix
	lasting         []lasting
}

type route struct {
	to  netip.Prefix
	via netip.Addr // invalid for a destination on the link
}

var domainName = regexp.MustCompile(`^[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,252}$`)

// parseLease does not trust the server: it drops bad values.
func parseLease(ack *dhcpv4.DHCPv4, address netip.Prefix) lease {
	l := lease{
		address:     address,
		nameservers: ranges.Strings(ack.DNS()),
		timeServers: ranges.Strings(ack.NTPServers()),
	}
	if mtu, err := dhcpv4.GetUint16(dhcpv4.OptionInterfaceMTU, ack.Options); err == nil && mtu >= minMTU {
		l.mtu = int(mtu)
	}
	l.search = strings.Fields(strings.TrimRight(ack.DomainName(), "\x00"))
	if labels := ack.DomainSearch(); labels != nil {
		l.search = labels.Labels
	}
	l.search = slices.DeleteFunc(l.search, func(name string) bool { return !domainName.MatchString(name) })
	l.routes = parseRoutes(ack, l.address)
	return l
}

// parseRoutes returns routes in an order in which they can be added.
func parseRoutes(ack *dhcpv4.DHCPv4, address netip.Prefix) []route {
	// RFC 3442: classless routes take the place of the router option.
	offered := ack.ClasslessStaticRoute()
	if routers := ack.Router(); len(offered) == 0 && len(routers) > 0 {
		everywhere := &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}
		offered = []*dhcpv4.Route{{Dest: everywhere, Router: routers[0]}}
	}
	var direct, routed []route
	for _, r := range offered {
		to, via := ranges.FromIPNet(r.Dest).Masked(), ranges.FromIP(r.Router)
		if via.IsUnspecified() {
			direct = append(direct, route{to: to})
			continue
		}
		// A router outside the subnet needs a route of its own first.
		toRouter := route{to: netip.PrefixFrom(via, 32)}
		if !address.Contains(via) && !slices.Contains(direct, toRouter) {
			direct = append(direct, toRouter)
		}
		routed = append(routed, route{to: to, via: via})
	}
	return append(direct, routed...)
}

func (l lease) hasDefaultRoute() bool {
	return slices.ContainsFunc(l.routes, func(r route) bool { return r.to.Bits() == 0 })
}
