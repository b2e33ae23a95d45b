package uplink

import (
	"context"
	"errors"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/base/graph"
)

// client holds a lease on one link for as long as it can.
type client struct {
	link netlink.Link
	// keepMTU has it ignore the one that is offered.
	keepMTU bool
	// carrier is signalled when the cable is plugged in, perhaps to another network.
	carrier chan struct{}
	report  func(lease)

	granted *nclient4.Lease // nil without a lease
	expires time.Time
}

func (c *client) run(ctx context.Context) {
	defer graph.Contain(ctx)
	log := graph.Log(ctx).With("link", c.link.Attrs().Name)
	install := func(l lease) {
		if c.keepMTU {
			l.mtu = 0
		}
		if err := apply(c.link, l); err != nil {
			log.Error(err.Error())
		}
		c.report(l)
	}
	for retry := time.Second; ctx.Err() == nil; {
		fresh := c.granted == nil
		l, err := c.exchange(ctx)
		pause := l.renewAfter
		_, refused := errors.AsType[*nclient4.ErrNak](err)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			if retry = time.Second; fresh {
				log.Info("leased", "address", l.address, "for", l.lifetime)
			}
			install(l)
		case fresh:
			log.Warn("no lease: " + err.Error())
			pause, retry = retry, min(2*retry, 16*time.Second)
		case refused || !time.Now().Before(c.expires):
			log.Warn("lost the lease: " + err.Error())
			c.granted = nil
			install(lease{})
		default:
			log.Warn("cannot renew the lease: " + err.Error())
			pause = max(time.Until(c.expires)/2, time.Second)
		}
		select {
		case <-time.After(pause):
		case <-c.carrier:
		case <-ctx.Done():
		}
	}
}

// exchange gets or renews a lease. Its socket sees every packet on the link,
// and so is open only meanwhile.
func (c *client) exchange(ctx context.Context) (lease, error) {
	conn, err := nclient4.New(c.link.Attrs().Name, nclient4.WithTimeout(time.Second), nclient4.WithRetry(3))
	if err != nil {
		return lease{}, err
	}
	defer conn.Close()
	options := dhcpv4.WithRequestedOptions(
		dhcpv4.OptionSubnetMask,
		dhcpv4.OptionClasslessStaticRoute,
		dhcpv4.OptionRouter,
		dhcpv4.OptionDomainNameServer,
		dhcpv4.OptionDomainName,
		dhcpv4.OptionDNSDomainSearchList,
		dhcpv4.OptionInterfaceMTU,
		dhcpv4.OptionNTPServers,
	)
	var granted *nclient4.Lease
	if c.granted == nil {
		granted, err = conn.Request(ctx, options)
	} else {
		granted, err = conn.Renew(ctx, c.granted, options)
	}
	if err != nil {
		return lease{}, err
	}
	l, err := parseLease(granted.ACK)
	if err == nil {
		c.granted, c.expires = granted, time.Now().Add(l.lifetime)
	}
	return l, err
}
