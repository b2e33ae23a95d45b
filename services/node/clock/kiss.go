package clock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"
)

// maxInterval bounds how seldom a server can have itself asked, as RFC 8633, section 5.4, advises.
const maxInterval = 8192 * time.Second

// A kiss is a kiss-o'-death: an answer that holds a code in place of the time (RFC 5905, section 7.4).
type kiss struct {
	code string
	// poll is the interval that the server asks for.
	poll time.Duration
}

func (k kiss) Error() string { return fmt.Sprintf("it answered with the code %q", k.code) }

// errStillGood says that a server may not be asked yet, and that the clock still goes by its last answer.
var errStillGood = errors.New("its last answer still holds")

// A pace is how often one server may be asked. The zero value sets no limit.
type pace struct {
	// denied has the code of each address that has said never to ask again. A pool's name has other addresses.
	denied map[netip.Addr]string
	// address is the one that was asked last.
	address netip.Addr
	// interval is 0 until the server asks for a longer one. It never shrinks.
	interval time.Duration
	asked    time.Time
	// answered says that the clock was set by the last answer.
	answered bool
}

// check returns why the server may not be asked now, or nil.
func (p *pace) check() error {
	switch {
	case p.interval == 0 || time.Since(p.asked) >= p.interval:
		return nil
	case p.answered && !hasJumped(p.asked):
		return errStillGood
	default:
		return fmt.Errorf("it limits its rate, and is asked only every %s", p.interval)
	}
}

// dial connects to an address of the server that has not refused this node.
func (p *pace) dial(ctx context.Context, hostPort string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	if err := p.choose(addresses); err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, "udp", net.JoinHostPort(p.address.String(), port))
}

// choose sets the address to ask. It prefers IPv4, as [net.ResolveUDPAddr] does.
func (p *pace) choose(addresses []netip.Addr) error {
	var allowed []netip.Addr
	code := ""
	for _, address := range addresses {
		if code = p.denied[address.Unmap()]; code == "" {
			allowed = append(allowed, address.Unmap())
		}
	}
	if len(allowed) == 0 {
		return fmt.Errorf("it refuses this node with the code %s, and is not asked again", code)
	}
	p.address = allowed[max(slices.IndexFunc(allowed, netip.Addr.Is4), 0)]
	return nil
}

// note takes the outcome of asking the server.
func (p *pace) note(outcome error) {
	p.asked, p.answered = time.Now(), outcome == nil
	k, _ := errors.AsType[kiss](outcome)
	switch k.code {
	case "DENY", "RSTR":
		if p.denied == nil {
			p.denied = map[netip.Addr]string{}
		}
		p.denied[p.address] = k.code
	case "RATE":
		p.interval = min(max(2*pollEvery, 2*p.interval, k.poll), maxInterval)
	}
}

// paces has the pace of each server that is in use.
type paces map[string]*pace

// of returns the paces of those servers alone, so one that is taken off the list and put back is asked again.
func (old paces) of(servers []string) paces {
	now := paces{}
	for _, server := range servers {
		now[server] = old[server]
		if now[server] == nil {
			now[server] = &pace{}
		}
	}
	return now
}
