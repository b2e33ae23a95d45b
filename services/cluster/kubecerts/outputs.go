package kubecerts

import "github.com/keelson-os/keelson/base/graph"

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Dir       *graph.Value[Dir]
	Addresses *graph.Value[NodeAddresses]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Dir:       graph.NewValue[Dir]("Kubernetes' credentials"),
		Addresses: graph.NewValue[NodeAddresses]("the Node's addresses"),
	}
}
