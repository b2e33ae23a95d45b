package platform

import (
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
)

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	// Platform needs no network, and stays the same while the node runs.
	Platform *graph.Value[config.Platform]
	// Instance is provided again when it changes. On bare metal it is empty.
	Instance *graph.Value[Instance]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Platform: graph.NewValue[config.Platform]("the platform"),
		Instance: graph.NewValue[Instance]("what the platform says of the machine"),
	}
}
