package uplink

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/network/ranges"
)

func TestWhichIPv6AddressTheMachineGoesBy(t *testing.T) {
	type flags map[string]int
	link := func(held flags) lease {
		var all []netlink.Addr
		for text, set := range held {
			all = append(all, netlink.Addr{IPNet: ranges.ToIPNet(netip.MustParsePrefix(text + "/64")), Flags: set})
		}
		return lease{lasting: lastingAmong(all, []string{"192.0.2.9/24", "fd00::9/64"})}
	}
	for name, c := range map[string]struct {
		primary, other flags
		want           string
	}{
		"none lasts": {flags{
			"fe80::1": 0,
			"fd00::1": unix.IFA_F_TEMPORARY,
			"fd00::2": unix.IFA_F_TENTATIVE,
			"fd00::3": unix.IFA_F_PERMANENT,
		}, nil, "invalid IP"},
		"the lowest":           {flags{"2001:db8::3": 0, "2001:db8::2": 0}, nil, "2001:db8::2"},
		"a unique local one":   {flags{"fd00::2": 0, "2001:db8::2": 0}, nil, "fd00::2"},
		"not one that ends":    {flags{"fd00::2": unix.IFA_F_DEPRECATED, "2001:db8::2": 0}, nil, "2001:db8::2"},
		"the current one":      {flags{"fd00::5": 0, "fd00::2": 0}, nil, "fd00::5"},
		"a new prefix":         {flags{"fd00::5": unix.IFA_F_DEPRECATED, "fd01::5": 0}, nil, "fd00::5"},
		"the old one has gone": {flags{"2001:db8::2": unix.IFA_F_DEPRECATED, "2001:db8::3": 0}, nil, "2001:db8::3"},
		"the router is silent": {flags{"fd00::5": unix.IFA_F_DEPRECATED}, nil, "fd00::5"},
		"the configured one":   {flags{"fd00::5": 0, "fd00::9": unix.IFA_F_PERMANENT}, nil, "fd00::9"},
		"the primary link's":   {flags{"fd01::1": 0}, flags{"fd00::9": unix.IFA_F_PERMANENT}, "fd01::1"},
		"another link's":       {nil, flags{"fd01::1": 0}, "fd01::1"},
	} {
		held := Leases{byLink: map[int]lease{1: link(c.other), 2: link(c.primary)}}
		if got := held.pickIPv6(2, netip.MustParseAddr("fd00::5")).String(); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
