package dhcp

import (
	"errors"
	"math"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/network/ranges"
)

const (
	// minLease keeps a server from making the client renew in a tight loop.
	minLease = 10 * time.Second
	// endless is the length that a server gives a lease which never ends.
	endless = math.MaxUint32 * time.Second
)

// A Lease is a server's grant of an address.
type Lease struct {
	Address netip.Prefix
	// ACK is the server's message. Its other options have not been checked.
	ACK *dhcpv4.DHCPv4
	// Reused says that it comes from the memory, and that no server has confirmed it.
	Reused bool

	// began is on the monotonic clock. The three lengths count from it.
	began                             time.Time
	renewAfter, rebindAfter, endAfter time.Duration
}

// Left returns how much longer the lease lasts.
func (l *Lease) Left() time.Duration { return l.endAfter - time.Since(l.began) }

// server is invalid if the server has not named itself.
func (l *Lease) server() netip.Addr { return ranges.FromIP(l.ACK.ServerIdentifier()) }

// newLease does not trust the server: it refuses an unusable address, and bounds the times.
func newLease(ack *dhcpv4.DHCPv4, began time.Time) (*Lease, error) {
	address, err := Address(ack)
	if err != nil {
		return nil, err
	}
	l := &Lease{
		Address:     address,
		ACK:         ack,
		began:       began,
		renewAfter:  ack.IPAddressRenewalTime(0),
		rebindAfter: ack.IPAddressRebindingTime(0),
		endAfter:    max(ack.IPAddressLeaseTime(time.Hour), minLease),
	}
	// The defaults are those of RFC 2131, section 4.4.5.
	if l.rebindAfter < minLease/2 || l.rebindAfter >= l.endAfter {
		l.rebindAfter = l.endAfter / 8 * 7
	}
	if l.renewAfter < minLease/2 || l.renewAfter > l.rebindAfter {
		l.renewAfter = min(l.endAfter/2, l.rebindAfter)
	}
	return l, nil
}

// Address returns the address that a server's message offers or grants, with its subnet.
func Address(reply *dhcpv4.DHCPv4) (netip.Prefix, error) {
	ip, mask := ranges.FromIP(reply.YourIPAddr), reply.SubnetMask()
	if !ip.IsGlobalUnicast() {
		return netip.Prefix{}, errors.New("the DHCP server offered no usable address")
	}
	if mask == nil {
		mask = reply.YourIPAddr.DefaultMask()
	}
	bits, _ := mask.Size()
	if bits == 0 {
		return netip.Prefix{}, errors.New("the DHCP server offered an invalid netmask")
	}
	return netip.PrefixFrom(ip, bits), nil
}

// nextTry returns when to try again, if a try to extend the lease began at that time and failed. That is after half of
// the time until the next stage, but at least a minute (RFC 2131, section 4.4.5), or less if the lease is short.
func (l *Lease) nextTry(tried time.Time) time.Time {
	age := tried.Sub(l.began)
	if age < l.renewAfter { // the try was only to tell the host name
		return l.began.Add(l.renewAfter)
	}
	untilStage := l.rebindAfter - age
	if untilStage <= 0 {
		untilStage = l.endAfter - age
	}
	shortest := max(min(time.Minute, l.endAfter/32), time.Second)
	return tried.Add(min(untilStage, max(untilStage/2, shortest)))
}
