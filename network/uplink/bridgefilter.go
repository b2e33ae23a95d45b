package uplink

import (
	"context"
	"errors"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/kernel/sysctl"
)

// br_netfilter takes a bridge's frames through IP's firewall and NAT, which the pods' bridge needs. On a bridge to the
// LAN it does harm. The firewall drops what other machines send through it. And a packet that a Service translates to
// another node's address is bridged in place of being routed, so it is dropped: it cannot leave by the port that it
// came in by.
//
// The kernel filters a bridge if either a sysctl or the bridge's own option says so. So while the plan has bridges, the
// sysctls are off, and every other bridge has the option.

// FilterBridge has netfilter see a bridge's frames, whatever the sysctls say.
func FilterBridge(bridge netlink.Link) error {
	return setBridgeOptions(bridge,
		nl.NewRtAttr(nl.IFLA_BR_NF_CALL_IPTABLES, nl.Uint8Attr(1)),
		nl.NewRtAttr(nl.IFLA_BR_NF_CALL_IP6TABLES, nl.Uint8Attr(1)),
	)
}

// exemptBridges keeps netfilter off the plan's bridges, and on all others.
func (r *reconciler) exemptBridges(ctx context.Context, links []netlink.Link) error {
	if len(r.plan.Bridges) == 0 {
		return r.filterAllBridges()
	}
	// Loaded later, it would start with the sysctls on.
	if r.LoadModule != nil {
		if err := r.LoadModule(ctx, "br_netfilter"); err != nil {
			return err
		}
	}
	planned := map[string]bool{}
	for _, bridge := range r.plan.Bridges {
		planned[bridge.Name] = true
	}
	filtered := map[int]bool{}
	for _, link := range links {
		if link.Type() != "bridge" || planned[link.Attrs().Name] {
			continue
		}
		// Setting an option is reported as a change of the link, so it is set only once.
		if !r.filtered[link.Attrs().Index] {
			if err := FilterBridge(link); err != nil && !errors.Is(err, unix.ENODEV) {
				return err
			}
		}
		filtered[link.Attrs().Index] = true
	}
	r.filtered = filtered
	return setBridgeSysctls("0")
}

// filterAllBridges turns the sysctls on again, if they were turned off.
func (r *reconciler) filterAllBridges() error {
	if r.filtered == nil {
		return nil
	}
	if err := setBridgeSysctls("1"); err != nil {
		return err
	}
	r.filtered = nil
	return nil
}

func setBridgeSysctls(value string) error {
	return sysctl.Set(map[string]string{
		"net.bridge.bridge-nf-call-iptables":  value,
		"net.bridge.bridge-nf-call-ip6tables": value,
	})
}
