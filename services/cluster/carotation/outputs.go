package carotation

import "github.com/keelson-os/keelson/base/graph"

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Rotator *graph.Value[Rotator]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Rotator: graph.NewValue[Rotator]("the CAs in etcd"),
	}
}
