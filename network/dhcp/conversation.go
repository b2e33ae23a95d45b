package dhcp

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
)

var (
	errNoAnswer = errors.New("no DHCP server answers")
	errRefused  = errors.New("a DHCP server has refused it")
)

// A message is sent again after one second, then two, and so on.
const (
	// briefly is for a request that a working server may well ignore.
	briefly = 2
	// patiently leaves a server the three seconds for which dnsmasq pings an address before it offers it.
	patiently = 3
)

func everyServer() netip.Addr { return netip.AddrFrom4([4]byte{255, 255, 255, 255}) }

// A conversation makes the exchanges of RFC 2131. Table 5 there says which fields each message has.
type conversation struct {
	wire     wire
	hostname string
	// holds says that the link has the address that is asked for.
	holds bool
}

// acquire gets a new lease. The wanted address may be invalid.
func (c conversation) acquire(ctx context.Context, wanted netip.Addr) (*Lease, error) {
	discover, err := c.message(dhcpv4.MessageTypeDiscover, asksFor(wanted))
	if err != nil {
		return nil, err
	}
	offer, err := c.bestOffer(ctx, discover, wanted)
	if err != nil {
		return nil, err
	}
	offered, err := Address(offer)
	if err != nil {
		return nil, err
	}
	// A server that pings the wanted address hears from this very machine, and so offers another. dnsmasq does.
	// RFC 2131 has a client request only what was offered, but a server that cannot give the address just refuses.
	if c.holds && offered.Addr() != wanted && offered.Contains(wanted) {
		if l, err := c.take(ctx, offer, wanted); err == nil {
			return l, nil
		}
	}
	return c.take(ctx, offer, offered.Addr())
}

// take requests an address from the server that has made an offer.
func (c conversation) take(ctx context.Context, offer *dhcpv4.DHCPv4, address netip.Addr) (*Lease, error) {
	request, err := c.message(
		dhcpv4.MessageTypeRequest,
		dhcpv4.WithTransactionID(offer.TransactionID),
		dhcpv4.WithOptionCopied(offer, dhcpv4.OptionServerIdentifier),
		asksFor(address),
	)
	if err != nil {
		return nil, err
	}
	l, err := c.request(ctx, request, netip.Addr{}, patiently)
	if errors.Is(err, errRefused) { // which says nothing about a lease that is held
		return nil, fmt.Errorf("the DHCP server %s has withdrawn its offer", offer.ServerIdentifier())
	}
	return l, err
}

// bestOffer returns the first offer, unless one of the wanted address follows before the next message is due.
func (c conversation) bestOffer(
	ctx context.Context, discover *dhcpv4.DHCPv4, wanted netip.Addr,
) (*dhcpv4.DHCPv4, error) {
	var best *dhcpv4.DHCPv4
	failure := errNoAnswer
	for round := 0; round < patiently && best == nil; round++ {
		err := c.wire.exchange(ctx, discover, netip.Addr{}, time.Second<<round, func(reply *dhcpv4.DHCPv4) bool {
			if reply.MessageType() != dhcpv4.MessageTypeOffer {
				return false
			}
			address, err := Address(reply)
			switch {
			case err != nil:
				failure = err
			case !wanted.IsValid() || address.Addr() == wanted:
				best = reply
				return true
			case best == nil:
				best = reply
			}
			return false
		})
		if err != nil {
			return nil, err
		}
	}
	if best == nil {
		return nil, failure
	}
	return best, nil
}

// confirm asks whether a lease holds on this network, as in the state INIT-REBOOT.
func (c conversation) confirm(ctx context.Context, address netip.Addr) (*Lease, error) {
	request, err := c.message(dhcpv4.MessageTypeRequest, asksFor(address))
	if err != nil {
		return nil, err
	}
	return c.request(ctx, request, netip.Addr{}, briefly)
}

// extend renews a lease with one server, or rebinds it with every server.
func (c conversation) extend(ctx context.Context, address, server netip.Addr) (*Lease, error) {
	request, err := c.message(dhcpv4.MessageTypeRequest, dhcpv4.WithClientIP(address.AsSlice()))
	if err != nil {
		return nil, err
	}
	if !server.IsGlobalUnicast() && !server.IsLinkLocalUnicast() {
		server = everyServer()
	}
	return c.request(ctx, request, server, briefly)
}

func (c conversation) request(ctx context.Context, request *dhcpv4.DHCPv4, to netip.Addr, rounds int) (*Lease, error) {
	chosen := request.ServerIdentifier()
	began := time.Now()
	var answer *dhcpv4.DHCPv4
	for round := 0; round < rounds && answer == nil; round++ {
		err := c.wire.exchange(ctx, request, to, time.Second<<round, func(reply *dhcpv4.DHCPv4) bool {
			kind, from := reply.MessageType(), reply.ServerIdentifier()
			isOthers := chosen != nil && from != nil && !from.Equal(chosen)
			if !isOthers && (kind == dhcpv4.MessageTypeAck || kind == dhcpv4.MessageTypeNak) {
				answer = reply
			}
			return answer != nil
		})
		if err != nil {
			return nil, err
		}
	}
	switch {
	case answer == nil:
		return nil, errNoAnswer
	case answer.MessageType() == dhcpv4.MessageTypeNak:
		return nil, fmt.Errorf("%w: %s says %q", errRefused, answer.ServerIdentifier(), answer.Message())
	}
	return newLease(answer, began)
}

// message has no client identifier, so that servers know the machine by its hardware address.
func (c conversation) message(kind dhcpv4.MessageType, more ...dhcpv4.Modifier) (*dhcpv4.DHCPv4, error) {
	const maxSize = 1500
	own, err := c.wire.hardwareAddress()
	if err != nil {
		return nil, err
	}
	fields := []dhcpv4.Modifier{
		dhcpv4.WithMessageType(kind),
		dhcpv4.WithHwAddr(own),
		dhcpv4.WithOption(dhcpv4.OptMaxMessageSize(maxSize)),
		dhcpv4.WithRequestedOptions(
			dhcpv4.OptionSubnetMask,
			dhcpv4.OptionClasslessStaticRoute,
			dhcpv4.OptionRouter,
			dhcpv4.OptionDomainNameServer,
			dhcpv4.OptionDomainName,
			dhcpv4.OptionDNSDomainSearchList,
			dhcpv4.OptionInterfaceMTU,
			dhcpv4.OptionNTPServers,
		),
	}
	if c.hostname != "" {
		fields = append(fields, dhcpv4.WithOption(dhcpv4.OptHostName(c.hostname)))
	}
	return dhcpv4.New(append(fields, more...)...)
}

func asksFor(address netip.Addr) dhcpv4.Modifier {
	return func(message *dhcpv4.DHCPv4) {
		if address.Is4() {
			message.UpdateOption(dhcpv4.OptRequestedIPAddress(address.AsSlice()))
		}
	}
}
