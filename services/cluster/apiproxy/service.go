package apiproxy

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// Name is the name of the service.
const Name = "relay"

// Address is the address of the proxy. The value is provided while the apiserver of at least one controller works.
type Address string

var errNoAPIServer = reason.ControllersUnreachable.New("no controller with a working apiserver is reachable")

// Service declares the service for the graph. It does nothing on a node that has its own apiserver.
func Service(
	cache *graph.Value[*membership.Cache],
	roles *graph.Value[membership.Roles],
	out *graph.Value[Address],
) graph.Service {
	return graph.Service{
		Name:        Name,
		Description: "Forwards a worker's connections to the controllers' apiservers",
		Reason:      reason.APIServerPortBusy,
		Needs:       graph.Keys(cache, roles),
		Provides:    graph.Keys(out),
		Run: func(ctx context.Context) error {
			if roles.Get(ctx).ControlPlane {
				graph.Describe(ctx, "not needed beside an apiserver")
				out.Decline(ctx, "this node has its own apiserver")
				return nil
			}
			return run(ctx, cache.Get(ctx), out)
		},
	}
}

func run(ctx context.Context, cache *membership.Cache, out *graph.Value[Address]) error {
	address := fmt.Sprintf("127.0.0.1:%d", layout.APIServerPort)
	// On a controller that has just been demoted, the apiserver may still have the port.
	listener, err := graph.Persist(ctx, func() (net.Listener, error) {
		return new(net.ListenConfig).Listen(ctx, "tcp", address)
	})
	if err != nil {
		return err
	}
	defer listener.Close()
	proxy := &Proxy{Port: layout.APIServerPort}
	go proxy.Serve(ctx, listener)

	var shown []string
	first := true
	for view := range cache.Views(ctx) {
		serving := view.Serving()
		var backends []netip.Addr
		for _, name := range serving {
			backends = append(backends, view.Records[name].Address)
		}
		proxy.SetBackends(ctx, backends)
		switch {
		case !first && slices.Equal(serving, shown):
		case len(serving) == 0:
			out.Withdraw(ctx, errNoAPIServer)
		default:
			graph.Describe(ctx, "to "+strings.Join(serving, ", "))
			out.Provide(ctx, Address(address))
		}
		shown, first = serving, false
	}
	return nil
}
