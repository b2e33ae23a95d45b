package capture

import (
	"bytes"
	"encoding/hex"
	"io"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
)

// udp4 and udp6 go from port 1000 to port 53.
const (
	udp4 = "\x45\x00\x00\x00\x00\x00\x00\x00\x40\x11\x00\x00" + "\xc0\x00\x02\x01\xc0\x00\x02\x02" + ports
	udp6 = "\x60\x00\x00\x00\x00\x00\x11\x40" + prefix6 + "\x01" + prefix6 + "\x02" + ports

	prefix6 = "\xfd\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	ports   = "\x03\xe8\x00\x35"
	macs    = "123456abcdef"
)

func TestAFilterPicksByHostAndPort(t *testing.T) {
	host := netip.MustParseAddr
	laterFragment := udp4[:7] + "\x01" + udp4[8:]
	for name, c := range map[string]struct {
		filter Filter
		frame  string
		want   bool
	}{
		"ARP with no filter":  {Filter{}, "\x08\x06", true},
		"ARP by host":         {Filter{Host: host("192.0.2.1")}, "\x08\x06" + udp4, false},
		"the source":          {Filter{Host: host("192.0.2.1"), Port: 1000}, "\x08\x00" + udp4, true},
		"the destination":     {Filter{Host: host("192.0.2.2"), Port: 53}, "\x08\x00" + udp4, true},
		"another host":        {Filter{Host: host("192.0.2.3")}, "\x08\x00" + udp4, false},
		"another port":        {Filter{Port: 54}, "\x08\x00" + udp4, false},
		"the capture's port":  {Filter{NotPort: 53}, "\x08\x00" + udp4, false},
		"IPv6":                {Filter{Host: host("fd00::2"), Port: 53}, "\x86\xdd" + udp6, true},
		"behind a VLAN tag":   {Filter{Port: 53}, "\x81\x00\x00\x08\x08\x00" + udp4, true},
		"a later fragment":    {Filter{Port: 53}, "\x08\x00" + laterFragment, false},
		"a truncated header":  {Filter{Port: 53}, "\x08\x00" + udp4[:22], false},
		"a truncated VLAN ID": {Filter{Port: 53}, "\x81\x00\x00", false},
	} {
		if got := c.filter.matches(ipPacketIn([]byte(macs + c.frame))); got != c.want {
			t.Errorf("%s matches: %t", name, got)
		}
	}
}

// packets are read one by one.
type packets []string

func (p *packets) ReadFrom(buf []byte) (int, net.Addr, error) {
	if len(*p) == 0 {
		return 0, nil, io.EOF
	}
	n := copy(buf, (*p)[0])
	*p = (*p)[1:]
	return n, nil, nil
}

func TestACaptureIsAPcapFileOfSoManyMatchingPackets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		in := &packets{udp6, udp4, udp4}
		if err := copyPackets(&out, in, linkTypeRawIP, Filter{Host: netip.MustParseAddr("192.0.2.1")}, 1); err != nil {
			t.Fatal(err)
		}
		want := "d4c3b2a1" + "02000400" + "0000000000000000" + "00000400" + "65000000" +
			"80436d38" + "00000000" + "18000000" + "18000000" + hex.EncodeToString([]byte(udp4))
		if got := hex.EncodeToString(out.Bytes()); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	})
}
