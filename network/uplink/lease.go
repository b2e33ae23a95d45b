package uplink

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/network/ranges"
)

// minLease keeps a server from making us renew in a tight loop.
const minLease = 10 * time.Second

// lease is what a DHCP server granted, checked.
type lease struct {
	address                  netip.Prefix
	routes                   []route
	mtu                      int // 0 if not offered
	nameservers, timeServers []string
	search                   []string
	renewAfter, lifetime     time.Duration
	// others and ipv6 are the same link's further addresses.
	others, ipv6 []netip.Prefix
}

type route struct {
	to  netip.Prefix
	via netip.Addr // invalid for a destination on the link
}

var domainName = regexp.MustCompile(`^[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,252}$`)

func parseLease(ack *dhcpv4.DHCPv4) (lease, error) {
	ip, mask := ranges.FromIP(ack.YourIPAddr), ack.SubnetMask()
	if !ip.IsGlobalUnicast() {
		return lease{}, errors.New("the DHCP server offered no usable address")
	}
	if mask == nil {
		mask = ack.YourIPAddr.DefaultMask()
	}
	bits, _ := mask.Size()
	if bits == 0 {
		return lease{}, errors.New("the DHCP server offered an invalid netmask")
	}
	l := lease{
		address:     netip.PrefixFrom(ip, bits),
		nameservers: toStrings(ack.DNS()),
		timeServers: toStrings(ack.NTPServers()),
	}
	l.lifetime = max(ack.IPAddressLeaseTime(time.Hour), minLease)
	if l.renewAfter = ack.IPAddressRenewalTime(0); l.renewAfter < minLease/2 || l.renewAfter >= l.lifetime {
		l.renewAfter = l.lifetime / 2
	}
	if mtu, err := dhcpv4.GetUint16(dhcpv4.OptionInterfaceMTU, ack.Options); err == nil && mtu >= 576 {
		l.mtu = int(mtu)
	}
	l.search = strings.Fields(strings.TrimRight(ack.DomainName(), "\x00"))
	if labels := ack.DomainSearch(); labels != nil {
		l.search = labels.Labels
	}
	l.search = slices.DeleteFunc(l.search, func(name string) bool { return !domainName.MatchString(name) })
	l.routes = parseRoutes(ack, l.address)
	return l, nil
}

// parseRoutes returns routes in an order in which they can be added.
func parseRoutes(ack *dhcpv4.DHCPv4, address netip.Prefix) []route {
	// RFC 3442: classless routes take the place of the router option.
	offered := ack.ClasslessStaticRoute()
	if routers := ack.Router(); len(offered) == 0 && len(routers) > 0 {
		offered = []*dhcpv4.Route{{Dest: &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}, Router: routers[0]}}
	}
	var direct, routed []route
	for _, r := range offered {
		bits, _ := r.Dest.Mask.Size()
		to, via := netip.PrefixFrom(ranges.FromIP(r.Dest.IP), bits).Masked(), ranges.FromIP(r.Router)
		if via.IsUnspecified() {
			direct = append(direct, route{to: to})
			continue
		}
		if host := (route{to: netip.PrefixFrom(via, 32)}); !address.Contains(via) && !slices.Contains(direct, host) {
			direct = append(direct, host)
		}
		routed = append(routed, route{to, via})
	}
	return append(direct, routed...)
}

func (l lease) hasDefaultRoute() bool {
	return slices.ContainsFunc(l.routes, func(r route) bool { return r.to.Bits() == 0 })
}

func toStrings(ips []net.IP) (out []string) {
	for _, ip := range ips {
		out = append(out, ip.String())
	}
	return out
}
