package cloudinit

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// A route with no via is on the link, and one with no metric has 0.
type route struct {
	to     netip.Prefix
	via    netip.Addr
	metric int
}

// parsePrefix reads an address whose length, or mask, follows a slash or is given apart. With neither, the length is
// the default for its family.
func parsePrefix(text, mask string, default4, default6 int) (netip.Prefix, error) {
	host, attached, _ := strings.Cut(strings.TrimSpace(text), "/")
	address, err := netip.ParseAddr(host)
	if err != nil || address.Zone() != "" {
		return netip.Prefix{}, fmt.Errorf("%.60q is not an IP address", text)
	}
	bits := default6
	if address.Is4() {
		bits = default4
	}
	if mask = cmp.Or(attached, strings.TrimSpace(mask)); mask != "" {
		bits = maskLength(mask, address.BitLen())
	}
	p := netip.PrefixFrom(address, bits)
	if !p.IsValid() {
		return p, fmt.Errorf("%s needs a prefix length or a netmask, and has %.60q", address, mask)
	}
	return p, nil
}

// maskLength returns -1 for what is neither a length nor a mask of that size.
func maskLength(text string, size int) int {
	if bits, err := strconv.Atoi(strings.TrimPrefix(text, "/")); err == nil {
		return bits
	}
	mask, _ := netip.ParseAddr(text) // an invalid one has no size
	if ones, bits := net.IPMask(mask.AsSlice()).Size(); bits == size {
		return ones
	}
	return -1
}

// parseGateway drops a zone or a prefix length. No gateway may be written as "", 0.0.0.0 or ::.
func parseGateway(text string) (netip.Addr, error) {
	host, _, _ := strings.Cut(strings.TrimSpace(text), "/")
	if host == "" {
		return netip.Addr{}, nil
	}
	address, err := netip.ParseAddr(host)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("the gateway %.60q is not an IP address", text)
	}
	if address.IsUnspecified() {
		return netip.Addr{}, nil
	}
	return address.WithZone(""), nil
}

// parseRoute takes "default" for everywhere, and a bare address for that host.
func parseRoute(to, mask, gateway string, metric number) (route, error) {
	via, err := parseGateway(gateway)
	if err != nil {
		return route{}, err
	}
	if to == "default" || mask == "" && (to == "0.0.0.0" || to == "::") {
		mask = "0"
	}
	if to == "default" {
		to = cmp.Or(via, netip.IPv4Unspecified()).String()
	}
	p, err := parsePrefix(to, mask, 32, 128)
	if err != nil {
		return route{}, fmt.Errorf("a route's destination: %w", err)
	}
	return route{to: p.Masked(), via: via, metric: int(metric)}, nil
}

// addRoute keeps the first of two routes that the kernel could not tell apart.
func (l *link) addRoute(r route) {
	if !slices.ContainsFunc(l.routes, func(o route) bool { return o.to == r.to && o.metric == r.metric }) {
		l.routes = append(l.routes, r)
	}
}

func (l *link) addGateway(text string, metric number) error {
	r, err := parseRoute("default", "", text, metric)
	if err == nil && r.via.IsValid() {
		l.addRoute(r)
	}
	return err
}

func (d *description) addAddress(l *link, p netip.Prefix) {
	switch {
	case p.Addr().IsLinkLocalUnicast():
		d.ignore(fmt.Sprintf("the link-local address %s of %s", p, l))
	case !slices.Contains(l.addresses, p):
		l.addresses = append(l.addresses, p)
	}
}

func (l *link) hasStaticIPv4() bool {
	return slices.ContainsFunc(l.addresses, func(p netip.Prefix) bool { return p.Addr().Is4() })
}

func (l *link) hasIPv4() bool { return l.dhcp || l.hasStaticIPv4() }

// canonicalMAC leaves what is no hardware address for the check of the settings to refuse.
func canonicalMAC(text string) string {
	if mac, err := net.ParseMAC(strings.TrimSpace(text)); err == nil {
		return mac.String()
	}
	return text
}
