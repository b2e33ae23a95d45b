package platform

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/network/ranges"
)

const (
	// gcpHang is how long the server may hold a request while nothing changes.
	gcpHang = 5 * time.Minute
	// gcpNotice is how long a pre-empted machine has, unless its owner has asked for more.
	gcpNotice = 30 * time.Second
	// gcpMaintenanceWait is how long a machine that cannot migrate has, from the press of its power button.
	gcpMaintenanceWait = time.Minute
)

// A gcpWatch follows one key of the metadata, whose name ends in a query.
type gcpWatch struct {
	m   Machine
	key string
	// etag is that of the value last seen.
	etag string
}

// next returns the key's value: at once the first time, and then when it has changed.
func (w *gcpWatch) next(ctx context.Context) ([]byte, error) {
	// The pause is for a server that does not hold the request.
	for range retry.Poll(ctx, time.Second) {
		value, etag, err := w.ask(ctx)
		if err != nil {
			return nil, err
		}
		if etag == "" {
			return nil, fmt.Errorf("the metadata's %s comes with no ETag", w.key)
		}
		if etag != w.etag {
			w.etag = etag
			return value, nil
		}
	}
	return nil, ctx.Err()
}

func (w *gcpWatch) ask(ctx context.Context) (value []byte, etag string, err error) {
	key, limit := w.key, patience
	if w.etag != "" {
		const wait = "&wait_for_change=true&timeout_sec=%d&last_etag=%s"
		key += fmt.Sprintf(wait, int(gcpHang.Seconds()), url.QueryEscape(w.etag))
		limit += gcpHang
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	value, header, err := gcpAsk(ctx, w.m, key)
	return value, header.Get("ETag"), err
}

func gcpAwaitPreemption(ctx context.Context, m Machine, node Node) error {
	watch := gcpWatch{m: m, key: "instance/preempted?alt=text"}
	for {
		value, err := watch.next(ctx)
		if err != nil {
			return err
		}
		if strings.TrimSpace(string(value)) == "TRUE" {
			node.Stop(Notice{Why: "GCP is pre-empting this machine", Within: gcpNotice})
			return nil
		}
	}
}

// gcpAwaitMaintenance leaves the stop to GCP. The notice can come an hour early, and GCP restarts only a machine that
// it has stopped itself.
func gcpAwaitMaintenance(ctx context.Context, m Machine, node Node) error {
	watch := gcpWatch{m: m, key: "instance/maintenance-event?alt=text"}
	for {
		value, err := watch.next(ctx)
		if err != nil {
			return err
		}
		var limit time.Duration
		if strings.TrimSpace(string(value)) == "TERMINATE_ON_HOST_MAINTENANCE" {
			limit = gcpMaintenanceWait
		}
		node.Limit(limit)
	}
}

// gcpAcceptForwarded is for pass-through load balancers, which leave their own address on the packets they deliver.
func gcpAcceptForwarded(ctx context.Context, m Machine, node Node) error {
	watch := gcpWatch{m: m, key: gcpNICsKey}
	for {
		value, err := watch.next(ctx)
		if err != nil {
			return err
		}
		nics, err := gcpParseNICs(value)
		if err != nil {
			return err
		}
		forwarded, err := gcpForwarded(nics)
		if err != nil {
			return err
		}
		if err := node.Accept(forwarded); err != nil {
			return err
		}
	}
}

// gcpForwarded leaves out the alias ranges, which Google's agent takes by default. On a node they are for pods, whose
// packets a local route would keep from them.
func gcpForwarded(nics []gcpNIC) ([]netip.Prefix, error) {
	var all []netip.Prefix
	for _, nic := range nics {
		for _, text := range slices.Concat(nic.ForwardedIPs, nic.ForwardedIPv6s, nic.TargetInstanceIPs) {
			p, _ := netip.ParsePrefix(text) // invalid for a single address
			if address, err := netip.ParseAddr(text); err == nil {
				p = ranges.Single(address)
			}
			if p = p.Masked(); !p.Addr().IsGlobalUnicast() {
				return nil, fmt.Errorf("the metadata forwards %.80q, which is no unicast address or range", text)
			}
			all = append(all, p)
		}
	}
	slices.SortFunc(all, netip.Prefix.Compare)
	return slices.Compact(all), nil
}
