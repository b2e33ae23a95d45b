// Package firewall closes the node, and what lies behind it, to all that its roles and its configuration do not open.
//
// It tells the LAN from pods by the link that a packet arrives on: see [layout.UplinkGroup]. That holds with any CNI
// plugin, whatever its address ranges.
package firewall

import (
	"bytes"
	"context"
	"net/netip"
	"sync"

	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Guarded says that the base rules are in force, or have failed to load. The node API must answer either way.
type Guarded struct{}

// Closed says that the node's own rules are in force.
type Closed struct{}

// A Firewall holds the rules that are in force on the node. Its two services load them.
type Firewall struct {
	run func(ctx context.Context, input []byte, name string, args ...string) ([]byte, error)
	// changed tells of a change to the ranges of Services, to the pods' ports, or to the kernel's routes.
	changed notify.Notifier

	// loading keeps the base rules from replacing any others.
	loading sync.Mutex
	loaded  []byte

	mu            sync.Mutex
	serviceRanges []netip.Prefix
	podPorts      kubelink.PodPorts
}

// New returns a firewall that starts nft through run.
func New(run func(ctx context.Context, input []byte, name string, args ...string) ([]byte, error)) *Firewall {
	return &Firewall{run: run}
}

// SetServiceRanges takes the ranges of the cluster's ServiceCIDR objects, which may be more than are configured.
func (f *Firewall) SetServiceRanges(all []netip.Prefix) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.serviceRanges = all
	f.changed.Notify()
}

func (f *Firewall) furtherServiceRanges() []netip.Prefix {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.serviceRanges
}

// load replaces the rules in one transaction. The base rules never replace others.
func (f *Firewall) load(ctx context.Context, drivers *modules.Index, rules []byte, isBase bool) error {
	f.loading.Lock()
	defer f.loading.Unlock()
	if bytes.Equal(rules, f.loaded) || isBase && f.loaded != nil {
		return nil
	}
	if err := drivers.Load("nft_ct", "nft_limit", "nft_connlimit", "nft_reject_ipv4", "nft_reject_inet"); err != nil {
		return err
	}
	if _, err := f.run(ctx, rules, "nft", "-f", "-"); err != nil {
		return err
	}
	f.loaded = rules
	return nil
}
