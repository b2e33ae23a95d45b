package floating

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/network/ranges"
)

func held(link int, prefix string, flags int) netlink.Addr {
	return netlink.Addr{LinkIndex: link, IPNet: ranges.ToIPNet(netip.MustParsePrefix(prefix)), Flags: flags}
}

func TestOnlyFloatingAddressesOfThePoolAreTakenAway(t *testing.T) {
	all := []netlink.Addr{
		held(2, "192.0.2.10/24", unix.IFA_F_PERMANENT),   // the machine's own
		held(2, "192.0.2.11/32", 0),                      // leased
		held(2, "192.0.2.12/32", unix.IFA_F_PERMANENT),   // still wanted
		held(2, "192.0.2.13/32", unix.IFA_F_PERMANENT),   // no longer wanted
		held(2, "198.51.100.1/32", unix.IFA_F_PERMANENT), // of another pool
	}
	got := unwanted(all, ranges.Parse([]string{"192.0.2.0/24"}), []netip.Addr{netip.MustParseAddr("192.0.2.12")})
	if len(got) != 1 || got[0].IP.String() != "192.0.2.13" {
		t.Errorf("it takes away %v", got)
	}
}

func TestAnAddressGoesOnTheLinkOfItsSubnetOrElseBesideTheNodesOwn(t *testing.T) {
	all := []netlink.Addr{held(2, "192.0.2.10/24", 0), held(3, "198.51.100.10/24", 0)}
	for _, c := range []struct {
		address, home string
		want          int
	}{
		{"198.51.100.99", "192.0.2.10", 3},
		{"203.0.113.1", "192.0.2.10", 2},
		{"203.0.113.1", "192.0.2.99", 0},
	} {
		got, ok := linkFor(all, netip.MustParseAddr(c.address), netip.MustParseAddr(c.home))
		if got != c.want || ok != (c.want != 0) {
			t.Errorf("%+v: got link %d, %t", c, got, ok)
		}
	}
}
