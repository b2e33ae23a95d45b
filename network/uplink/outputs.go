package uplink

import (
	"net/netip"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/dhcp"
)

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Leases  *graph.Value[Leases]
	State   *graph.Value[State]
	Address *graph.Value[netip.Addr]
	// Memory is no value of the graph, since "network" must not depend on the service that fills it.
	Memory *dhcp.Memory
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Leases:  graph.NewValue[Leases]("the NICs' leases"),
		State:   graph.NewValue[State]("the network's settings"),
		Address: graph.NewValue[netip.Addr]("the node's address"),
		Memory:  dhcp.NewMemory(),
	}
}
