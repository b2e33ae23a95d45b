package identity

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/podnet"
)

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Seed *graph.Value[Search]
	// Identity stays the same while the node runs.
	Identity *graph.Value[*Identity]
	// Current is provided again whenever the node's certificate or its CAs change.
	Current   *graph.Value[*Identity]
	Names     *graph.Value[hosts.Names]
	PodRanges *graph.Value[podnet.Settings]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Seed:      graph.NewValue[Search]("the seed"),
		Identity:  graph.NewValue[*Identity]("the identity"),
		Current:   graph.NewValue[*Identity]("the node's certificate"),
		Names:     graph.NewValue[hosts.Names]("the node's names"),
		PodRanges: graph.NewValue[podnet.Settings]("the pod ranges"),
	}
}
