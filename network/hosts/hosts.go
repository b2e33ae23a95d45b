// Package hosts keeps the hosts file.
package hosts

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/services/graph"
)

// Names are what the machine calls itself.
type Names struct {
	// Host leads to the machine's address, or to loopback until it has one.
	Host string
	// Loopback always lead to loopback.
	Loopback []string
}

// Written says that the names resolve.
type Written struct{}

// Service is the service "hosts".
func Service(path string, names *graph.Value[Names], address *graph.Value[netip.Addr], out *graph.Value[Written]) graph.Service {
	return graph.Service{Name: "hosts", Needs: graph.Keys(names), Watches: graph.Keys(address), Provides: graph.Keys(out), Run: func(ctx context.Context) error {
		first := true
		for addr, known := range address.Watch(ctx) {
			if !known {
				addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
			}
			n := names.Get(ctx)
			text := fmt.Appendf(nil, "127.0.0.1 localhost %s\n::1 localhost\n%s %s\n", strings.Join(n.Loopback, " "), addr, n.Host)
			if err := durable.WriteFile(path, text, 0o644); err != nil {
				return err
			}
			if first {
				out.Provide(ctx, Written{})
				first = false
			}
		}
		return nil
	}}
}
