// Package hosts keeps the hosts file.
package hosts

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
)

// Names are what the machine calls itself.
type Names struct {
	// Host leads to the machine's address, or to loopback until it has one.
	Host string
	// Loopback always lead to loopback.
	Loopback []string
}

// Peers are other machines' addresses, by name.
type Peers map[string]netip.Addr

// Written says that the names resolve.
type Written struct{}

// Service is the service "hosts".
func Service(
	path string,
	names *graph.Value[Names],
	address *graph.Value[netip.Addr],
	peers *graph.Value[Peers],
	out *graph.Value[Written],
) graph.Service {
	return graph.Service{
		Name:     "hosts",
		Needs:    graph.Keys(names),
		Watches:  graph.Keys(address, peers),
		Provides: graph.Keys(out),
		Run: func(ctx context.Context) error {
			if _, err := peers.Wait(ctx); err != nil {
				return err
			}
			first := true
			for range graph.Changes(ctx, address, peers) {
				own, known := address.Peek(ctx)
				if !known {
					own = netip.AddrFrom4([4]byte{127, 0, 0, 1})
				}
				n := names.Get(ctx)
				text := fmt.Appendf(
					nil,
					"127.0.0.1 localhost %s\n::1 localhost\n%s %s\n",
					strings.Join(n.Loopback, " "),
					own,
					n.Host,
				)
				others, _ := peers.Peek(ctx)
				for _, name := range slices.Sorted(maps.Keys(others)) {
					text = fmt.Appendf(text, "%s %s\n", others[name], name)
				}
				if err := atomicfile.WriteFile(path, text, 0o644); err != nil {
					return err
				}
				if first {
					out.Provide(ctx, Written{})
					first = false
				}
			}
			return nil
		},
	}
}
