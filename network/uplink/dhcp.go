package uplink

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/base/retry"
)

// A dhcpClient holds a lease on one link for as long as it can.
type dhcpClient struct {
	link netlink.Link
	// keepMTU makes it ignore the MTU that the server offers.
	keepMTU bool
	// noDefaultRoute makes it ignore that route.
	noDefaultRoute bool
	// carrier is notified when the cable is plugged in, perhaps to another network.
	carrier notify.Notifier
	// report is called with each lease that has been applied, and with an empty one when the lease is lost.
	report func(lease)

	backoff retry.Backoff
	granted *nclient4.Lease // nil without a lease
	expires time.Time
}

func (c *dhcpClient) run(ctx context.Context) {
	defer graph.Contain(ctx)
	c.backoff = retry.Backoff{First: time.Second, Max: 16 * time.Second}
	_ = reconcile.Loop{Inputs: reconcile.On(&c.carrier), Step: c.step}.Run(ctx) // it only ends with ctx
}

func (c *dhcpClient) step(ctx context.Context) (reconcile.Next, error) {
	log := graph.Log(ctx).With("link", c.link.Attrs().Name)
	hadLease := c.granted != nil
	l, err := c.exchange(ctx)
	_, refused := errors.AsType[*nclient4.ErrNak](err)
	switch {
	case ctx.Err() != nil:
		return reconcile.Done(), ctx.Err()
	case err == nil:
		if !hadLease {
			log.Info("leased", "address", l.address, "for", l.lifetime)
		}
		c.install(log, l)
		c.backoff.Reset()
		return reconcile.Within(l.renewAfter), nil
	case !hadLease:
		log.Warn("no lease: " + err.Error())
		return reconcile.Within(c.backoff.Next()), nil
	case refused || !time.Now().Before(c.expires):
		log.Warn("lost the lease: " + err.Error())
		c.granted = nil
		c.install(log, lease{})
		return reconcile.Within(0), nil
	default:
		log.Warn("cannot renew the lease: " + err.Error())
		return reconcile.Within(max(time.Until(c.expires)/2, time.Second)), nil
	}
}

func (c *dhcpClient) install(log *slog.Logger, l lease) {
	if c.keepMTU {
		l.mtu = 0
	}
	if c.noDefaultRoute {
		l.routes = slices.DeleteFunc(l.routes, func(r route) bool { return r.to.Bits() == 0 })
	}
	if err := applyLease(c.link, l); err != nil {
		log.Error(err.Error())
	}
	c.report(l)
}

// exchange gets or renews a lease. Its socket sees every packet on the link, and so is open only meanwhile.
func (c *dhcpClient) exchange(ctx context.Context) (lease, error) {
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
	if err != nil {
		return lease{}, err
	}
	c.granted = granted
	c.expires = time.Now().Add(l.lifetime)
	return l, nil
}
