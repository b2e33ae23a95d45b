package localroutes

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/network/networktest"
	"github.com/keelson-os/keelson/network/ranges"
)

func TestTheMachineAnswersForTheRangesOfTheLastCall(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopback}}
	if err := netlink.LinkSetUp(lo); err != nil {
		t.Fatal(err)
	}
	own := &netlink.Addr{IPNet: ranges.ToIPNet(netip.MustParsePrefix("192.0.2.10/32"))}
	if err := netlink.AddrAdd(lo, own); err != nil {
		t.Fatal(err)
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", ":80")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for _, c := range []struct {
		set, answers string
		refused      bool
	}{
		{"203.0.113.1/32 198.51.100.1/29 2001:db8::/96", "203.0.113.1 198.51.100.7 2001:db8::5 192.0.2.10", false},
		{"203.0.113.1/32 203.0.113.1/32 192.0.2.10/32", "203.0.113.1 192.0.2.10", false},
		{"198.0.0.0/8 ::/0 203.0.113.1/32", "203.0.113.1 192.0.2.10", true},
		{"", "192.0.2.10", false},
	} {
		var wanted []netip.Prefix
		for text := range strings.FieldsSeq(c.set) {
			wanted = append(wanted, netip.MustParsePrefix(text))
		}
		if err := Set(wanted); (err != nil) != c.refused {
			t.Errorf("%s: %v", c.set, err)
		}
		var answers []string
		for _, address := range []string{"203.0.113.1", "198.51.100.7", "2001:db8::5", "192.0.2.10"} {
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", net.JoinHostPort(address, "80"))
			if err == nil {
				conn.Close()
				answers = append(answers, address)
			}
		}
		if got := strings.Join(answers, " "); got != c.answers {
			t.Errorf("with %q it answers at %q", c.set, got)
		}
	}
}
