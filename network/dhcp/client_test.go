package dhcp

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/mdlayher/arp"

	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/retry"
)

// These tests are of timing, and so have a pretended network. Those of services/node/leases use real servers.

// A site is a client's network, and what the client has done on it.
type site struct {
	start   time.Time
	memory  *Memory
	carrier notify.Notifier

	mu sync.Mutex
	// grants is the address that the server gives for an hour, or "" for no server. It refuses any other.
	grants string
	taken  bool
	sent   []string
	used   []string
}

func newSite(t *testing.T, grants string) *site {
	s := &site{start: time.Now(), memory: NewMemory(), grants: grants}
	c := Client{Link: "nic", Memory: s.memory, Carrier: &s.carrier, Use: s.use, Log: slog.New(slog.DiscardHandler)}
	go c.runOn(t.Context(), s)
	return s
}

func (s *site) use(l *Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	address := "none"
	if l != nil {
		address = l.Address.Addr().String()
	}
	s.used = append(s.used, fmt.Sprint(time.Since(s.start), " ", address))
}

func (*site) hardwareAddress() (net.HardwareAddr, error) {
	return net.HardwareAddr{2, 0, 0, 0, 0, 1}, nil
}

func (s *site) probe(context.Context, netip.Addr, bool) (net.HardwareAddr, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken {
		return net.HardwareAddr{2, 0, 0, 0, 0, 2}, nil
	}
	return nil, nil
}

func (s *site) exchange(
	ctx context.Context, message *dhcpv4.DHCPv4, to netip.Addr, wait time.Duration, done func(*dhcpv4.DHCPv4) bool,
) error {
	if reply := s.answer(message, to); reply == nil || !done(reply) {
		retry.Sleep(ctx, wait)
	}
	return ctx.Err()
}

func (s *site) answer(message *dhcpv4.DHCPv4, to netip.Addr) *dhcpv4.DHCPv4 {
	s.mu.Lock()
	defer s.mu.Unlock()
	line, wanted := fmt.Sprint(time.Since(s.start), " ", message.MessageType()), message.RequestedIPAddress()
	if wanted != nil {
		line += " for " + wanted.String()
	}
	if to.IsValid() {
		line, wanted = line+" to "+to.String(), message.ClientIPAddr
	}
	if message.HostName() != "" {
		line += " as " + message.HostName()
	}
	s.sent = append(s.sent, line)
	switch {
	case s.grants == "":
		return nil
	case message.MessageType() == dhcpv4.MessageTypeDiscover:
		return reply(dhcpv4.MessageTypeOffer, s.grants, 3600)
	case wanted.String() == s.grants:
		return reply(dhcpv4.MessageTypeAck, s.grants, 3600)
	default:
		return reply(dhcpv4.MessageTypeNak, "0.0.0.0", 0)
	}
}

func reply(kind dhcpv4.MessageType, address string, seconds uint32, more ...dhcpv4.Modifier) *dhcpv4.DHCPv4 {
	message, err := dhcpv4.New(append(more,
		dhcpv4.WithMessageType(kind),
		dhcpv4.WithYourIP(net.ParseIP(address)),
		dhcpv4.WithLeaseTime(seconds),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(net.IPv4(192, 0, 2, 1))),
	)...)
	if err != nil {
		panic(err)
	}
	return message
}

// after lets the time pass, and then changes the site.
func (s *site) after(d time.Duration, change func()) {
	time.Sleep(d)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *site) expectUsed(t *testing.T, d time.Duration, want ...string) {
	t.Helper()
	s.after(d, func() {})
	if !slices.Equal(s.used, want) {
		t.Errorf("the client used %q, want %q; it sent %q", s.used, want, s.sent)
	}
}

func (s *site) expectSent(t *testing.T, want ...string) {
	t.Helper()
	for _, line := range want {
		if !slices.Contains(s.sent, line) {
			t.Errorf("the client did not send %q, but %q", line, s.sent)
		}
	}
}

// kept is the record of a lease of 192.0.2.9.
func kept(age time.Duration, seconds uint32) []Record {
	return []Record{{
		Link:    "nic",
		Address: netip.MustParseAddr("192.0.2.9"),
		Began:   time.Now().Add(-age),
		ACK:     reply(dhcpv4.MessageTypeAck, "192.0.2.9", seconds).ToBytes(),
	}}
}

func TestALeaseIsRenewedThenReboundThenGivenUpAndAskedForAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "192.0.2.9")
		s.memory.Restore(nil)
		s.after(time.Minute, func() { s.grants = "" })
		s.expectUsed(t, 59*time.Minute, "0s 192.0.2.9", "1h0m0s none")
		s.expectSent(t,
			"30m0s REQUEST to 192.0.2.1",
			"41m15s REQUEST to 192.0.2.1",
			"52m30s REQUEST to 255.255.255.255",
			"52m33s DISCOVER for 192.0.2.9",
			"1h0m0s DISCOVER for 192.0.2.9",
		)
		if len(s.sent) > 40 {
			t.Errorf("the client floods the network: %q", s.sent)
		}
	})
}

func TestAKeptLeaseIsUsedOnlyWhileItIsKnownToLast(t *testing.T) {
	for name, c := range map[string]struct {
		age     time.Duration
		seconds uint32
		facts   Facts
		want    []string
	}{
		"it lasts":                {age: 50 * time.Minute, want: []string{"10s 192.0.2.9", "10m0s none"}},
		"it is over":              {age: 61 * time.Minute, want: []string{"7s none"}},
		"it ends during the wait": {age: time.Hour - 5*time.Second, want: []string{"10s none"}},
		"the clock has gone back": {age: -time.Hour, want: []string{"7s none"}},
		"the clock was lost":      {facts: Facts{ClockLost: true}, want: []string{"7s none"}},
		"it has no end":           {age: -time.Hour, seconds: math.MaxUint32, want: []string{"10s 192.0.2.9"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, "")
				s.memory.Tell(c.facts)
				s.memory.Restore(kept(c.age, cmp.Or(c.seconds, 3600)))
				s.expectUsed(t, 20*time.Minute, c.want...)
			})
		})
	}
}

func TestAKeptLeaseIsGivenUpWhenALaterProbeFindsItsAddressTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "")
		s.memory.Restore(kept(0, 3600))
		s.after(11*time.Second, func() { s.taken = true })
		s.after(time.Minute, func() { s.taken = false })
		s.after(time.Minute, func() {})
		if r := s.memory.Records()[0]; len(s.used) != 2 || r.ACK != nil || r.Address.IsValid() {
			t.Errorf("the client used %q, and keeps %+v", s.used, r)
		}
	})
}

func TestASwitchsProbeDoesNotTakeAnAddressThatIsInUse(t *testing.T) {
	address := netip.MustParseAddr("192.0.2.9")
	probe := arp.Packet{Operation: arp.OperationRequest, SenderIP: netip.IPv4Unspecified(), TargetIP: address}
	if !claims(probe, address, false) || claims(probe, address, true) {
		t.Error("a probe is a conflict only before the address is in use")
	}
	if answer := (arp.Packet{Operation: arp.OperationReply, SenderIP: address}); !claims(answer, address, true) {
		t.Error("another machine that has the address is no conflict")
	}
}

func TestARefusedLeaseIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "198.51.100.7")
		s.memory.Restore(kept(0, 3600))
		s.after(time.Second/2, func() { s.grants = "" }) // before the client has taken its offer
		s.expectUsed(t, time.Minute, "0s none")
		if r := s.memory.Records()[0]; r.ACK != nil {
			t.Errorf("the client keeps %+v", r)
		}
	})
}

func TestAMachineWhoseDiskStaysLockedGetsALease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "192.0.2.7")
		s.after(time.Minute, func() {})
		s.memory.Restore(kept(0, 3600))
		s.expectUsed(t, time.Minute, "10s 192.0.2.7")
		if r := s.memory.Records()[0]; r.Address.String() != "192.0.2.7" {
			t.Errorf("the older record has won: %+v", r)
		}
	})
}

func TestALeaseThatIsRestoredLateIsStillUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "")
		s.after(12*time.Second, func() {})
		s.memory.Restore(kept(0, 3600))
		s.expectUsed(t, time.Minute, "27s 192.0.2.9")
	})
}

func TestANewNameOrCableIsActedOnAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "192.0.2.9")
		s.memory.Restore(nil)
		s.after(time.Minute, func() {})
		s.memory.Tell(Facts{Hostname: "a"})
		s.after(time.Minute, func() { s.grants = "198.51.100.7" })
		s.carrier.Notify()
		s.expectUsed(t, time.Minute, "0s 192.0.2.9", "1m0s 192.0.2.9", "2m0s none", "2m1s 198.51.100.7")
		s.expectSent(t, "1m0s REQUEST to 192.0.2.1 as a", "2m0s REQUEST for 192.0.2.9 as a")
	})
}

func TestAServersTimesAreBounded(t *testing.T) {
	for _, c := range []struct {
		renew, rebind, end uint32
		want               string
	}{
		{0, 0, 1, "5s 8.75s 10s"},
		{1, 2, 80, "40s 1m10s 1m20s"},
		{90, 100, 80, "40s 1m10s 1m20s"},
		{60, 20, 80, "20s 20s 1m20s"},
		{6, 9, 80, "6s 9s 1m20s"},
	} {
		l, err := newLease(reply(dhcpv4.MessageTypeAck, "192.0.2.9", c.end,
			dhcpv4.WithOption(dhcpv4.OptRenewTimeValue(time.Duration(c.renew)*time.Second)),
			dhcpv4.WithOption(dhcpv4.OptRebindingTimeValue(time.Duration(c.rebind)*time.Second)),
		), time.Now())
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(l.renewAfter, l.rebindAfter, l.endAfter); got != c.want {
			t.Errorf("%+v gives %s", c, got)
		}
	}
}

func FuzzARecordedMessage(f *testing.F) {
	f.Add(kept(0, 3600)[0].ACK)
	f.Fuzz(func(t *testing.T, ack []byte) {
		l := Record{Began: time.Now(), ACK: ack}.lease(Facts{})
		if l != nil && (!l.Address.Addr().IsGlobalUnicast() || l.renewAfter < minLease/2) {
			t.Errorf("got %+v", l)
		}
	})
}
