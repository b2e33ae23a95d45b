// Package hosts writes the hosts file, through which a node finds itself and the other members by name.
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
	// Host resolves to the machine's address, or to loopback until it has one.
	Host string
	// Loopback are further names, which always resolve to loopback.
	Loopback []string
}

// Peers are other machines' addresses, by name.
type Peers map[string]netip.Addr

// Written says that the hosts file has been written, so the names resolve.
type Written struct{}

// Service returns the service "hosts", which writes the file at path, and again whenever an address changes.
func Service(
	path string,
	names *graph.Value[Names],
	address *graph.Value[netip.Addr],
	peers *graph.Value[Peers],
	out *graph.Value[Written],
) graph.Service {
	run := func(ctx context.Context) error {
		if _, err := peers.Wait(ctx); err != nil {
			return err
		}
		provided := false
		for range graph.Changes(ctx, address, peers) {
			own, _ := address.Peek(ctx)
			others, _ := peers.Peek(ctx)
			if err := atomicfile.WriteFile(path, render(names.Get(ctx), own, others), 0o644); err != nil {
				return err
			}
			if !provided { // providing it again would restart all that need it
				out.Provide(ctx, Written{})
				provided = true
			}
		}
		return nil
	}
	return graph.Service{
		Name:        "hosts",
		Description: "Writes the names of all nodes to /etc/hosts",
		Needs:       graph.Keys(names),
		Watches:     graph.Keys(address, peers),
		Provides:    graph.Keys(out),
		Run:         run,
	}
}

// render returns the hosts file. The address own is invalid while the machine has none.
func render(names Names, own netip.Addr, peers Peers) []byte {
	if !own.IsValid() {
		own = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	text := fmt.Appendf(nil, "127.0.0.1 localhost %s\n::1 localhost\n", strings.Join(names.Loopback, " "))
	text = fmt.Appendf(text, "%s %s\n", own, names.Host)
	for _, name := range slices.Sorted(maps.Keys(peers)) {
		text = fmt.Appendf(text, "%s %s\n", peers[name], name)
	}
	return text
}
